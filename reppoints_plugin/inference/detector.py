"""The Python API: load a model, call it on images. An ONNX file needs no torch."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, overload

import numpy as np
from PIL import Image

from ..checkpoints.sources import locate
from ..data.classes import require_classes
from ..data.images import MAX_PIXELS, read_image
from ..data.tiles import tile_windows
from ..errors import UserError
from ..settings import CANDIDATES_PER_DETECTION, as_fraction, as_tile, require_whole
from .ahead import THREADS, ahead
from .backend import Backend, Limits
from .merge import Found, join_tiles, select
from .onnx import is_onnx, require_onnx
from .results import Detections
from .streams import as_stream
from .video import Frame, VideoReader, is_video

ImageLike = str | os.PathLike[str] | Image.Image | np.ndarray | Frame
Key = TypeVar("Key")

DEFAULT_SCORE_THR = 0.3  # for a model that has none of its own


class Prepared(NamedTuple):
    """An image that is ready for the model."""

    image: np.ndarray  # (H, W, 3): RGB, uint8, at its own size
    packed: Any  # the backend's input
    frame: int | None = None  # as in `Detections`
    time: float | None = None


class Detector:
    """A trained model with its preprocessing: `Detector.load("best.pth")("photo.jpg")`."""

    def __init__(
        self,
        backend: Backend,
        score_thr: float | None = None,
        batch_size: int | None = None,
        tile: int | None = None,
        iou: float | None = None,
        max_det: int | None = None,
        classes: Sequence[str] | None = None,
    ) -> None:
        """`load` explains the arguments."""
        require_whole(1, batch_size=batch_size, max_det=max_det)
        self.backend, self.model, self.device = backend, backend.model, backend.device
        self.settings, self.limits, self.traces = backend.settings, backend.limits, backend.traces
        self.classes, self.size = self.settings.classes, self.settings.size
        self.tile = as_tile(self.settings.tile if tile is None else tile)
        self.batch_size = batch_size or backend.batch_size
        choices = (score_thr, self.settings.score_thr, DEFAULT_SCORE_THR)
        self.score_thr = next(choice for choice in choices if choice is not None)
        self.only = None if classes is None else require_classes("The model", classes, self.classes)
        has_iou, has_cap = self.limits.iou is not None, bool(self.limits.max_per_img)
        if (iou is not None and not has_iou) or (max_det and not has_cap):
            raise UserError("This model has no setting for --iou or --max-det. Remove the option.")
        if iou is not None:
            self.limits = self.limits._replace(iou=as_fraction(iou, "IoU threshold"))
        if max_det is None:
            self.make_room(self.settings.max_detections)
        else:
            self.settings = replace(self.settings, max_detections=None)
            self.make_room(max_det)
            self.limits = self.limits._replace(max_per_img=max_det)

    @classmethod
    def load(
        cls,
        checkpoint: str | Path,
        config: Any = None,
        device: str | None = None,
        tta: bool = False,
        score_thr: float | None = None,
        batch_size: int | None = None,
        *,
        size: int | Sequence[int] | None = None,
        tile: int | None = None,
        iou: float | None = None,
        max_det: int | None = None,
        classes: Sequence[str] | None = None,
        amp: bool = False,
        compile: bool = False,
        cfg_options: Mapping[str, Any] | None = None,
    ) -> "Detector":
        """Load a model.

        Args:
            checkpoint: A `.pth` or an exported `.onnx` file: a path, a URL or a published name.
            config: A config's path or name. Only a checkpoint from another tool needs one.
            device: Such as "cpu" or "cuda:1". By default, CUDA if there is one.
            tta: Test-time augmentation: several scales, and a flip if training used flips.
            score_thr: Keep detections that score above this. By default, the threshold with the
                best F1 on validation, or 0.3 if the model has none.
            batch_size: Images or tiles in one batch. By default, 1 on a CPU, else 8.
            size: Resize images to fit this side, or (long, short). By default, as in validation.
            tile: The side of overlapping tiles in pixels, or 0 for none. By default, as trained.
            iou: The IoU threshold of non-maximum suppression. By default, the config's.
            max_det: The limit on detections in an image or a tile. By default, as in validation.
            classes: Keep only the detections of these classes.
            amp: Run in mixed precision.
            compile: Run through `torch.compile`.
            cfg_options: Overrides for the config, by their dotted keys.
        """
        path = locate(checkpoint)
        backend: Backend
        if is_onnx(path):
            require_onnx()
            from .onnx.runtime import OnnxBackend

            backend = OnnxBackend(path, device)
            backend.refuse(
                size, config=config, cfg_options=cfg_options, tta=tta, amp=amp, compile=compile
            )
        else:
            from ..checkpoints.loading import load_model
            from .torch_backend import TorchBackend

            loaded = load_model(checkpoint, config, device, size, cfg_options)
            backend = TorchBackend(loaded, tta, amp, compile)
        return cls(backend, score_thr, batch_size, tile, iou, max_det, classes)

    @property
    def max_det(self) -> int | None:
        """The limit on detections in an image or a tile. None if there is no limit."""
        return max(self.limits.max_per_img or 0, 0) or None

    def make_room(self, count: int | None) -> None:
        """Raise the limits, if they are lower, so that an image may have `count` detections.

        `limits.max_per_img` is how many detections NMS keeps, and `max_det` is the user's name for
        it. `limits.nms_pre` is how many candidates enter NMS, so it must grow in proportion.
        `settings.max_detections` records the raised limit, so that the metrics score that many.
        """
        if count is None:
            return
        cap = max(count, self.settings.max_detections or 0)
        self.settings = replace(self.settings, max_detections=cap)
        if self.max_det:
            self.limits = self.limits._replace(max_per_img=max(self.max_det, count))
        if 0 < (self.limits.nms_pre or 0) < CANDIDATES_PER_DETECTION * count:
            self.limits = self.limits._replace(nms_pre=CANDIDATES_PER_DETECTION * count)

    @property
    def score_thr(self) -> float:
        """Only detections that score above this are returned. It may be changed between calls."""
        return self._score_thr

    @score_thr.setter
    def score_thr(self, value: float) -> None:
        self._score_thr = as_fraction(value, "score threshold")

    @overload
    def __call__(self, images: ImageLike, score_thr: float | None = None) -> Detections: ...
    @overload
    def __call__(
        self, images: list[Any] | tuple[Any, ...], score_thr: float | None = None
    ) -> list[Detections]: ...
    def __call__(self, images: Any, score_thr: float | None = None) -> Any:
        """Detect objects in a path, a PIL image or an RGB uint8 array, or in each of a list.

        `score_thr` applies to this call only.
        """
        if isinstance(images, list | tuple):
            return list(self.stream(images, score_thr))
        return next(self.run([(None, self.prepare(images))], score_thr))[1]

    def stream(
        self, images: Any, score_thr: float | None = None, *, every: int = 1
    ) -> Iterator[Detections]:
        """Yield the detections of each image or frame in turn, or of every Nth with `every`.

        `images` is an iterable of images, a video file, a camera's number, a stream's URL or a
        `cv2.VideoCapture`. A live source drops the frames that the model has no time for. Close
        this iterator, or leave its `for` loop, before you release your own capture.
        """
        require_whole(1, every=every)
        if source := as_stream(images) or (_is_video_file(images) and Path(images)):
            with closing(VideoReader(source, every)) as video:
                if video.live:  # No frame waits for a batch to fill, because it would get old.
                    yield from (self(frame, score_thr) for frame in video)
                else:
                    yield from self.stream(video, score_thr)
            return
        if _is_array_image(images) or isinstance(images, str | os.PathLike | Image.Image):
            images = [images]
        # Only files are read ahead. An array may be a camera's buffer, which is soon overwritten.
        futures = ahead(self.prepare, islice(images, 0, None, every), self.read_ahead, _is_path)
        for _, found in self.run(enumerate(future.result() for future in futures), score_thr):
            yield found

    def prepare(self, image: ImageLike) -> Prepared:
        """Read and resize one image. A bad image raises its error here, and not in `run`."""
        if isinstance(image, Frame):
            return self.prepare_pixels(image.pixels)._replace(frame=image.number, time=image.time)
        return self.prepare_pixels(_read(image))

    def prepare_pixels(self, rgb: np.ndarray) -> Prepared:
        """Resize an image that `read_image` gave."""
        return Prepared(rgb, self.backend.prepare(rgb))

    @property
    def read_ahead(self) -> int:
        """How many images to prepare while the model runs. Images that need tiles are large."""
        return 1 if self.tile else self.batch_size + THREADS

    def run(
        self,
        items: Iterable[tuple[Key, Prepared]],
        score_thr: float | None = None,
        keep_lowered: bool = False,
    ) -> Iterator[tuple[Key, Detections]]:
        """Detect in prepared images, in batches and in order. Each key is returned with its result.

        Soft-NMS may lower a score to below the threshold. `keep_lowered` keeps such detections.
        """
        for batch in _batches(items, 1 if self.tile else self.batch_size):  # or tiles fill a batch
            keys, images = zip(*batch, strict=True)
            threshold = self.score_thr if score_thr is None else score_thr
            limits = self.limits._replace(score_thr=as_fraction(threshold, "score threshold"))
            if self.tile:
                results = [self._detect_in_tiles(images[0], self.tile, limits)]
            else:
                found = self.backend.detect([image.packed for image in images], limits)
                results = [(each, [each]) for each in found]
            for key, image, result in zip(keys, images, results, strict=True):
                yield key, self._detections(image, *result, -1 if keep_lowered else threshold)

    def _detect_in_tiles(
        self, image: Prepared, tile: int, limits: Limits
    ) -> tuple[Found, list[Found]]:
        """Give the merged detections, and those of each tile, to which `max_det` applies."""
        # Low scores are merged too, so that the threshold removes boxes but never changes one.
        limits = limits._replace(score_thr=min(limits.score_thr, self.limits.score_thr))
        (whole,) = self.backend.detect([image.packed], limits)
        height, width = image.image.shape[:2]
        windows = tile_windows(width, height, tile)
        if len(windows) == 1:
            return whole, [whole]
        inputs = (self.backend.prepare(image.image[y1:y2, x1:x2]) for x1, y1, x2, y2 in windows)
        tiles = []
        for batch in _batches(inputs, self.batch_size):
            tiles += self.backend.detect(batch, limits)
        return join_tiles(whole, tiles, windows), tiles

    def _detections(
        self, image: Prepared, found: Found, views: list[Found], score_thr: float
    ) -> Detections:
        kept = found["scores"] > score_thr
        if self.only is not None:
            kept &= np.isin(found["labels"], [self.classes.index(name) for name in self.only])
        is_full = any((view["scores"] > score_thr).sum() == self.max_det for view in views)
        fields: dict[str, Any] = dict(initial_points=None, cells=None) | select(found, kept)
        fields |= dict(image=image.image, frame=image.frame, time=image.time)
        return Detections(**fields, classes=self.classes, limit_reached=is_full)


def _batches(items: Iterable[Key], size: int) -> Iterator[list[Key]]:
    items = iter(items)
    while batch := list(islice(items, size)):
        yield batch


def _is_path(image: object) -> bool:
    return isinstance(image, str | os.PathLike)


def _is_video_file(source: Any) -> bool:
    return _is_path(source) and is_video(Path(source)) and os.path.isfile(source)


def _is_array_image(image: object) -> bool:
    return isinstance(image, np.ndarray) and image.shape[2:] in ((), (3,), (4,))


def _read(image: Any) -> np.ndarray:
    if video := as_stream(image) or (_is_video_file(image) and image):
        raise UserError(f"{video} is a video or a URL. Detector.stream reads its frames.")
    if _is_path(image) and os.path.isdir(image):
        raise UserError(
            f"{image} is a folder. Give a list of its images, such as "
            "sorted(Path(folder).glob('*.jpg')), or use `reppoints predict`."
        )
    if _is_path(image) or isinstance(image, Image.Image):
        return read_image(Path(image) if _is_path(image) else image)
    if not isinstance(image, np.ndarray):
        raise UserError(
            f"Cannot detect in a {type(image).__name__}. Give a path, a PIL image or an RGB array, "
            "or a list of them. For any other iterable, use Detector.stream."
        )
    if not (_is_array_image(image) and image.ndim >= 2 and image.size and image.dtype == np.uint8):
        raise UserError(
            f"The array has shape {image.shape} and type {image.dtype}. Give one image as "
            "(height, width, 3) RGB, of type uint8 with values from 0 to 255."
        )
    if image.shape[2:] == (3,) and image.size <= 3 * MAX_PIXELS:
        return np.array(image, order="C")  # a much faster copy than one through Pillow
    return read_image(Image.fromarray(image))
