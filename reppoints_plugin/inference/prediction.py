"""Run a detector over many files, writing each result as it comes."""

from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..errors import UserError
from ..files import atomic_write, encode_json
from ..progress import track
from .ahead import ahead
from .inputs import Inputs
from .labels import LABEL_SETS, Labelled
from .pictures import check_targets, frame_path, plan_pictures, save_picture
from .results import Detections
from .video import ImageFrames, VideoReader, is_video, write_video

if TYPE_CHECKING:
    from .detector import Detector, Prepared

PREDICTIONS = "predictions.json"
_OWNER = "predict"


class Origin(NamedTuple):
    source: Path
    frame: int | None = None  # in a video, an animation or a TIFF of several pages


class Saved(NamedTuple):
    """What is left to do for one result, in the order of the results."""

    origin: Origin
    record: dict[str, Any]
    labelled: Labelled | None
    video_frame: np.ndarray | None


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

        self.images = self.frames = 0
        self.full = 0  # those that have as many detections as the model may give
        self.found: Counter[str] = Counter()  # detections by class name
        self.problems = list(inputs.problems)  # one message for each bad file

    def run(self, detector: "Detector") -> None:
        """Detect in the images, and then in the videos. A bad file is noted and passed over.

        If the work stops early, the lists of results are written with what was finished.
        """
        labelled, limit = [], None if detector.tile else detector.backend.max_detections
        try:
            with _json_list(self.out / PREDICTIONS) as append, closing(self._all(detector)) as done:
                for saved in done:
                    append(saved.record)
                    if saved.labelled:
                        labelled.append(saved.labelled)
                    self.found.update(found["label"] for found in saved.record["detections"])
                    self.full += len(saved.record["detections"]) == limit
                    if saved.origin.frame is None:
                        self.images += 1
                    else:
                        self.frames += 1
        finally:
            if self.label_set and labelled:
                self.label_set.write_index(labelled, detector.classes)

    def _all(self, detector: "Detector") -> Generator[Saved, None, None]:
        images = [source for source, kind in self.inputs.files.items() if kind == "image"]
        prepared = detector.prepare_ahead(images)
        pairs = zip(map(Origin, track(images, "Images")), prepared, strict=True)
        yield from self._detect(detector, pairs)
        for source, kind in self.inputs.files.items():
            if kind != "image":
                yield from self._video(detector, source)

    def _video(self, detector: "Detector", source: Path) -> Iterator[Saved]:
        try:
            video = VideoReader(source) if is_video(source) else ImageFrames(source)
        except UserError as error:
            self.problems.append(str(error))
            return
        prepared = ahead(detector.prepare, self._frames(video))
        pairs = ((Origin(source, number), frame) for number, frame in enumerate(prepared))
        with ExitStack() as stack:
            add_frame = None
            for saved in self._detect(detector, pairs):
                if saved.video_frame is not None:
                    if add_frame is None:
                        drawn = write_video(self.pictures[source], video.fps, _OWNER)
                        add_frame = stack.enter_context(drawn)
                    add_frame(saved.video_frame)
                yield saved

    def _frames(self, video: VideoReader | ImageFrames) -> Iterator[np.ndarray]:
        try:
            yield from track(video, f"{video.path.name}: frame", video.length)
        except UserError as error:  # Not raised, so that the frames before it are still written.
            self.problems.append(str(error))

    def _detect(
        self, detector: "Detector", pairs: Iterable[tuple[Origin, Future["Prepared"]]]
    ) -> Iterator[Saved]:
        """The model runs in this thread, while others read its inputs and save its results."""

        def readable() -> Iterator[tuple[Origin, "Prepared"]]:
            for origin, future in pairs:
                try:
                    yield origin, future.result()
                except UserError as error:
                    where = (
                        "" if origin.frame is None else f"{origin.source}, frame {origin.frame}: "
                    )
                    self.problems.append(f"{where}{error}")

        for future in ahead(self._save, detector.run(readable())):
            yield future.result()

    def _save(self, result: tuple[Origin, Detections]) -> Saved:
        origin, found = result
        source, frame = origin
        labelled = self.label_set.save(source, frame, found) if self.label_set else None
        video_frame = None
        if source in self.pictures:
            picture = found.draw(trace=self.trace)
            if self.inputs.files[source] == "video":
                video_frame = np.asarray(picture)
            else:
                save_picture(picture, frame_path(self.pictures[source], frame, ".png"), _OWNER)
        where = dict(file=str(source)) | ({} if frame is None else dict(frame=frame))
        return Saved(origin, where | found.to_dict(trace=self.trace), labelled, video_frame)


@contextmanager
def _json_list(path: Path) -> Iterator[Callable[[Any], None]]:
    """Give a function that appends to a JSON list on disk, one item a line.

    If the work stops early, the list is closed and kept. With no items, an earlier list stays.
    """
    stop = None
    with ExitStack() as stack:
        file = None

        def append(item: Any) -> None:
            nonlocal file
            start = b",\n" if file else b"[\n"
            file = file or stack.enter_context(atomic_write(path, _OWNER))
            file.write(start + encode_json(item))

        try:
            yield append
        except BaseException as error:
            # After a failed write, the end of the list is in doubt.
            if file is None or isinstance(error, OSError):
                raise
            stop = error
        if file:
            file.write(b"\n]\n")
    if stop is not None:
        raise stop
