"""Run a detector over many files, writing each result as it comes."""

from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..data.notes import counted
from ..errors import UserError
from ..files import atomic_write, encode_json
from ..progress import Progress
from .ahead import ahead
from .detector import Detector, Prepared
from .inputs import Inputs
from .labels import LABEL_SETS
from .pictures import check_targets, frame_path, plan_pictures, save_picture
from .results import Detections
from .video import ImageFrames, VideoReader, is_video, write_video

PREDICTIONS = "predictions.json"
_OWNER = "predict"
_CLASSES_IN_SUMMARY = 8

Record = dict[str, Any]  # an image or a frame in predictions.json


class Origin(NamedTuple):
    source: Path
    frame: int | None = None  # in a video, an animation or a TIFF of several pages


class Prediction:
    """One run of `reppoints predict`. What it may not write is refused before any model loads."""

    def __init__(
        self,
        inputs: Inputs,
        out: Path,
        format: str = "json",
        pictures: bool = True,
        trace: bool = False,
    ) -> None:
        self.inputs, self.out, self.trace = inputs, out, trace
        self.label_set = None if format == "json" else LABEL_SETS[format](inputs, out)
        # Beside labels, no tool may find a drawing under the name of the image that it shows.
        self.picture_folder, prefix = (out / "pictures", "drawn_") if self.label_set else (out, "")
        drawn = inputs.files if pictures else {}
        self.pictures = plan_pictures(drawn, inputs.root, self.picture_folder, prefix)
        check_targets([*self.pictures.values(), out / PREDICTIONS], inputs.files, _OWNER)

        self.done: Counter[str] = Counter()  # how many of "image" and of "frame"
        self.full = 0  # those that have as many detections as the model may give
        self.found: Counter[str] = Counter()  # detections by class name
        self.problems = list(inputs.problems)  # one message for each bad file

    def run(self, detector: Detector) -> None:
        """Detect in the images, and then in the videos. A bad file is noted and passed over.

        If the work stops early, the lists of results are written with what was finished.
        """
        if self.label_set:
            self.label_set.start()
        try:
            with closing(self._records(detector)) as records:
                _write_json_list(self.out / PREDICTIONS, records)
        finally:
            if self.label_set:
                self.label_set.finish(detector.classes)

    def summary(self, detector: Detector) -> Iterator[str]:
        """The lines that say what was found and where it is, if anything could be read."""
        if not self.done:
            return
        where = " and ".join(counted(number, noun) for noun, number in self.done.items())
        if self.found:
            classes = [f"{n:,} {name}" for name, n in self.found.most_common(_CLASSES_IN_SUMMARY)]
            others = ", and others" if len(self.found) > len(classes) else ""
            total = counted(self.found.total(), "detection")
            yield f"{total} in {where}: {', '.join(classes)}{others}."
        else:
            yield f"No detections in {where} score above {detector.score_thr:g} (--score-thr)."
        if self.full:
            yield (
                f"The limit of {detector.max_det} detections was reached in {self.full} of the "
                "images, so objects may be missing. Raise it with --max-det."
            )
        yield f"Detections: {self.out / PREDICTIONS}"
        if self.label_set:
            yield f"Labels: {self.out / self.label_set.index}"
        if self.pictures:
            yield f"Pictures: {self.picture_folder}"

    def _records(self, detector: Detector) -> Generator[Record, None, None]:
        images = [source for source, kind in self.inputs.files.items() if kind == "image"]
        origins = map(Origin, Progress(images, desc="Images"))
        yield from self._detect(detector, zip(origins, detector.prepare_ahead(images), strict=True))
        for source, kind in self.inputs.files.items():
            if kind != "image":
                yield from self._video(detector, source)

    def _video(self, detector: Detector, source: Path) -> Iterator[Record]:
        try:
            video = VideoReader(source) if is_video(source) else ImageFrames(source)
        except UserError as error:
            self.problems.append(str(error))
            return
        prepared = ahead(detector.prepare, self._frames(video))
        pairs = ((Origin(source, number), frame) for number, frame in enumerate(prepared))
        # If no frame is drawn, no file is written.
        with write_video(self.pictures.get(source, self.out), video.fps, _OWNER) as add_frame:
            yield from self._detect(detector, pairs, add_frame)

    def _frames(self, video: VideoReader | ImageFrames) -> Iterator[np.ndarray]:
        try:
            yield from Progress(video, desc=f"{video.path.name}: frame", total=video.length)
        except UserError as error:  # Not raised, so that the frames before it are still written.
            self.problems.append(str(error))

    def _detect(
        self,
        detector: Detector,
        pairs: Iterable[tuple[Origin, Future[Prepared]]],
        add_frame: Callable[[np.ndarray], None] | None = None,
    ) -> Iterator[Record]:
        """The model runs in this thread, while others read its inputs and save its results."""
        for future in ahead(self._save, detector.run(self._readable(pairs))):
            found, record, video_frame = future.result()
            if add_frame and video_frame is not None:
                add_frame(video_frame)
            self.found.update(found.names)
            self.full += found.limit_reached
            self.done["frame" if "frame" in record else "image"] += 1
            yield record

    def _readable(
        self, pairs: Iterable[tuple[Origin, Future[Prepared]]]
    ) -> Iterator[tuple[Origin, Prepared]]:
        for origin, future in pairs:
            try:
                yield origin, future.result()
            except UserError as error:
                where = "" if origin.frame is None else f"{origin.source}, frame {origin.frame}: "
                self.problems.append(f"{where}{error}")

    def _save(
        self, result: tuple[Origin, Detections]
    ) -> tuple[Detections, Record, np.ndarray | None]:
        """Write what can be written in any order. A video's drawn frame is handed back."""
        (source, frame), found = result
        if self.label_set:
            self.label_set.save(source, frame, found)
        video_frame = None
        if source in self.pictures:
            picture = found.draw(trace=self.trace)
            if self.inputs.files[source] == "video":
                video_frame = np.asarray(picture)
            else:
                save_picture(picture, frame_path(self.pictures[source], frame, ".png"), _OWNER)
        where = dict(file=str(source)) | ({} if frame is None else dict(frame=frame))
        return found, where | found.to_dict(trace=self.trace), video_frame


def describe_settings(detector: Detector) -> str:
    """The line that a run starts with."""
    settings = [f"score threshold {detector.score_thr:g}"]
    if detector.size:
        long, short = detector.size
        settings.insert(0, f"size {long}" if long == short else f"size {long}x{short}")
    if detector.tile:
        settings.append(f"tiles of {detector.tile} pixels")
    return f"Predicting on {detector.device}: {', '.join(settings)}."


def _write_json_list(path: Path, records: Iterator[Record]) -> None:
    """Write a JSON list as its records come, one on each line.

    If the work stops early, the list is closed and kept. With no records, an earlier list stays.
    """
    first, stop = next(records, None), None
    if first is None:
        return
    with atomic_write(path, _OWNER) as file:
        file.write(b"[\n" + encode_json(first))
        try:
            for record in records:
                file.write(b",\n" + encode_json(record))
        except OSError:  # After a failed write, the end of the list is in doubt.
            raise
        except BaseException as error:
            stop = error
        file.write(b"\n]\n")
    if stop is not None:
        raise stop
