"""Run a detector over many files or over a stream, and write each result as it comes."""

import os
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, closing
from inspect import GEN_SUSPENDED, getgeneratorstate
from pathlib import Path
from typing import Any

import numpy as np

from ..data.notes import counted
from ..errors import UserError
from ..files import atomic_write, encode_json
from ..progress import Progress
from .ahead import ahead
from .detector import Detector, Prepared
from .inputs import Inputs
from .labels import LABEL_SETS
from .pictures import FRAMES, check_targets, frame_path, plan_pictures, save_picture
from .results import Detections
from .streams import Stream
from .video import Frame, ImageFrames, VideoReader, is_video, write_video

PREDICTIONS = "predictions.json"
_OWNER = "predict"
_CLASSES_IN_SUMMARY = 8

Record = dict[str, Any]  # an image or a frame in predictions.json
Source = Path | Stream


class Prediction:
    """One run of `reppoints predict`. It checks the output paths before any model is loaded."""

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
        # A labelling tool must not find a drawing under the name of the image that it shows.
        self.picture_folder, prefix = (out / "pictures", "drawn_") if self.label_set else (out, "")
        drawn = inputs.files if pictures else {}
        self.pictures: dict[Any, Path] = plan_pictures(
            drawn, inputs.root, self.picture_folder, prefix
        )
        if inputs.stream:  # It cannot be read again, so its results are never replaced.
            folder = out / f"stream{FRAMES}"
            self.pictures = {inputs.stream: folder} if pictures else {}
            for earlier in filter(os.path.lexists, (out / PREDICTIONS, folder)):
                raise UserError(f"{earlier} already exists. Give each stream a new --out folder.")
        check_targets([*self.pictures.values(), out / PREDICTIONS], inputs.files, _OWNER)

        self.done: Counter[str] = Counter()  # the numbers of "image" and of "frame"
        self.full = 0  # how many of those reached the limit on detections
        self.found: Counter[str] = Counter()  # detections by class name
        self.problems = list(inputs.problems)  # one message for each bad file
        self._stream: VideoReader | None = None

    def run(self, detector: Detector) -> None:
        """Detect in the images, and then in the videos. A bad file is noted and skipped.

        If the run stops early, everything that was finished is written.
        """
        with ExitStack() as stack:
            if self.label_set:
                self.label_set.start()
                stack.callback(self.label_set.finish, detector.classes)
            if self.inputs.stream:  # A stalled stream is slow to close, so that is done last.
                self._stream = VideoReader(self.inputs.stream, self.inputs.every)
                stack.callback(self._stream.close)
            self._write(stack.enter_context(closing(self._records(detector))))

    def summary(self, detector: Detector) -> Iterator[str]:
        """The lines that say what was found and where it is. None if nothing could be read."""
        if not self.done:
            return
        where = " and ".join(counted(number, noun) for noun, number in self.done.items())
        if self.found:
            classes = [f"{n:,} {name}" for name, n in self.found.most_common(_CLASSES_IN_SUMMARY)]
            others = ", and others" if len(self.found) > len(classes) else ""
            total = counted(self.found.total(), "detection")
            yield f"{total} in {where}: {', '.join(classes)}{others}."
        else:
            yield f"No detection in {where} has a score above {detector.score_thr:g} (--score-thr)."
        if self.full:
            yield (
                f"The limit of {detector.max_det} detections was reached in {self.full} of the "
                "images, so objects may be missing. Raise it with --max-det."
            )
        if self._stream and self._stream.dropped:
            yield f"Dropped {counted(self._stream.dropped, 'frame')} to keep up with the stream."
        yield f"Detections: {self.out / PREDICTIONS}"
        if self.label_set:
            yield f"Labels: {self.out / self.label_set.index}"
        if self.pictures:
            yield f"Pictures: {self.picture_folder}"

    def _records(self, detector: Detector) -> Generator[Record, None, None]:
        if self._stream:
            yield from self._detect(detector, self._frames(self._stream), live=self._stream.live)
        images = [(path, path) for path, kind in self.inputs.files.items() if kind == "image"]
        yield from self._detect(detector, Progress(images, desc="Images"))
        for path in (path for path, kind in self.inputs.files.items() if kind != "image"):
            try:
                video = (VideoReader if is_video(path) else ImageFrames)(path, self.inputs.every)
            except UserError as error:
                self.problems.append(str(error))
                continue
            target = self.pictures.get(path, self.out)  # If no frame is drawn, no file is written.
            with write_video(target, video.fps / video.every, _OWNER) as add_frame:
                yield from self._detect(detector, self._frames(video), add_frame)

    def _frames(self, video: VideoReader | ImageFrames) -> Iterator[tuple[Source, Frame]]:
        total = video.length and len(range(0, video.length, video.every))
        try:
            for frame in Progress(iter(video), desc=f"{video.source}: frame", total=total):
                yield video.source, frame
        except UserError as error:  # Not raised, so that the frames before it are still written.
            self.problems.append(str(error))

    def _detect(
        self,
        detector: Detector,
        images: Iterable[tuple[Source, Path | Frame]],
        add_frame: Callable[[np.ndarray], None] | None = None,
        live: bool = False,
    ) -> Iterator[Record]:
        """The model runs in this thread, while other threads read images and save results."""
        if live:  # No frame waits in a batch or a queue, where it would get old.
            detector.batch_size = 1
        depth = 0 if live else detector.read_ahead
        prepared = ahead(lambda pair: (pair[0], detector.prepare(pair[1])), images, depth)
        for future in ahead(self._save, detector.run(self._readable(prepared)), depth):
            source, found, video_frame = future.result()
            if add_frame and video_frame is not None:
                add_frame(video_frame)
            self.found.update(found.names)
            self.full += found.limit_reached
            self.done["image" if found.frame is None else "frame"] += 1
            yield dict(file=str(source)) | found.to_dict(trace=self.trace)

    def _readable(
        self, futures: Iterable[Future[tuple[Source, Prepared]]]
    ) -> Iterator[tuple[Source, Prepared]]:
        for future in futures:
            try:
                yield future.result()
            except UserError as error:
                self.problems.append(str(error))

    def _save(self, result: tuple[Any, Detections]) -> tuple[Source, Detections, np.ndarray | None]:
        """Write labels and pictures. A video's frames must stay in order, so those are returned."""
        source, found = result
        if self.label_set:
            self.label_set.save(source, found.frame, found)
        if source in self.pictures:
            picture = found.draw(trace=self.trace)
            if self.inputs.files.get(source) == "video":
                return source, found, np.asarray(picture)
            path = frame_path(
                self.pictures[source], found.frame, ".jpg" if self._stream else ".png"
            )
            save_picture(picture, path, _OWNER)
        return source, found, None

    def _write(self, records: Generator[Record, None, None]) -> None:
        """Write predictions.json, one record on each line. With no records, nothing is written."""
        first, stop = next(records, None), None
        if first is None:
            return
        owner = f"{_OWNER}.stream" if self._stream else _OWNER  # so a run on files refuses too
        with atomic_write(self.out / PREDICTIONS, owner) as file:
            file.write(b"[\n" + encode_json(first))
            try:
                for record in records:
                    file.write(b",\n" + encode_json(record))
            except BaseException as error:  # such as Ctrl-C: the list is closed and kept
                if isinstance(error, OSError) and getgeneratorstate(records) == GEN_SUSPENDED:
                    raise  # It came from this file, which may end in the middle of a record.
                stop = error
            file.write(b"\n]\n")
        if stop is not None:
            raise stop
