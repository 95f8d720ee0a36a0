"""Run a detector over many files, writing each result as it comes."""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import UserError
from ..files import atomic_write
from ..progress import track
from .pictures import is_video, save_picture
from .results import Detections
from .video import VideoReader, write_video

if TYPE_CHECKING:
    from .detector import Detector, Prepared

PREDICTIONS = "predictions.json"


@dataclass
class Summary:
    images: int = 0
    frames: int = 0
    found: Counter[str] = field(default_factory=Counter)  # detections by class name
    problems: list[str] = field(default_factory=list)  # one message for each bad file


def check_output(targets: Iterable[Path], out: Path) -> None:
    """Allow files to be replaced only in a folder where an earlier run left its results."""
    if os.path.exists(out / PREDICTIONS):
        return
    for target in targets:
        if os.path.lexists(target):
            raise UserError(
                f"{target}: this file would be replaced, and {out} has no {PREDICTIONS} to show "
                "that it is from an earlier run. Move it away, or choose another --out."
            )


def predict_files(
    detector: "Detector", targets: Mapping[Path, Path], out: Path, trace: bool = False
) -> Summary:
    """Draw each source of `targets` into its target, and list all detections in `out`.

    Images come first, then videos. A file that cannot be read is noted and passed over.
    """
    summary = Summary()
    with _json_list(out / PREDICTIONS) as append:

        def record(detections: Detections, **where: Any) -> None:
            append({**where, **detections.to_dict(trace=trace)})
            summary.found.update(detections.names)

        images = [source for source in targets if not is_video(source)]
        for source, detections in detector.run(_images(detector, images, summary.problems)):
            save_picture(detections.draw(trace=trace), targets[source])
            record(detections, file=str(source))
            summary.images += 1

        for source in filter(is_video, targets):
            try:
                video = VideoReader(source)
            except UserError as error:
                summary.problems.append(str(error))
                continue
            with write_video(targets[source], video.fps) as add_frame:
                for number, detections in detector.run(_frames(detector, video, summary.problems)):
                    add_frame(np.asarray(detections.draw(trace=trace)))
                    record(detections, file=str(source), frame=number)
                    summary.frames += 1
    return summary


def _images(
    detector: "Detector", sources: list[Path], problems: list[str]
) -> Iterator[tuple[Path, "Prepared"]]:
    for source in track(sources, "Images"):
        try:
            yield source, detector.prepare(source)
        except UserError as error:
            problems.append(str(error))


def _frames(
    detector: "Detector", video: VideoReader, problems: list[str]
) -> Iterator[tuple[int, "Prepared"]]:
    try:
        for number, frame in enumerate(track(video, f"{video.path.name}: frame", video.length)):
            yield number, detector.prepare(frame)
    except UserError as error:  # Not raised, so that the frames before it are still written.
        problems.append(str(error))


@contextmanager
def _json_list(path: Path) -> Iterator[Callable[[Any], None]]:
    """Give a function that appends to a JSON list on disk, one item a line.

    If the work stops early, the list is closed and kept, so that finished results are not lost.
    """
    stop = None
    with atomic_write(path) as file:
        file.write(b"[")

        def append(item: Any) -> None:
            line = (",\n" if file.tell() > 1 else "\n") + json.dumps(item, ensure_ascii=False)
            # A file name that is not UTF-8 holds lone surrogates. Escaped, they are valid JSON.
            file.write(line.encode(errors="backslashreplace"))

        try:
            yield append
        except BaseException as error:
            if file.tell() == 1:  # With nothing to keep, an earlier list stays.
                raise
            stop = error
        file.write(b"\n]\n")
    if stop is not None:
        raise stop
