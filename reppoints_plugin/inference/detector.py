"""The Python API: load a model, call it on images. Only a checkpoint brings in torch."""

import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, overload

import numpy as np
from PIL import Image

from ..checkpoints.sources import locate
from ..data.images import read_image
from ..data.tiles import as_tile, tile_windows
from ..errors import UserError
from .ahead import THREADS, ahead
from .backend import Backend
from .merge import Found, join_tiles, select
from .onnx import is_onnx, require_onnx
from .results import Detections
from .video import VideoReader, is_video

ImageLike = str | os.PathLike[str] | Image.Image | np.ndarray
Key = TypeVar("Key")

DEFAULT_SCORE_THR = 0.3  # for a model that has none of its own


class Prepared(NamedTuple):
    """An image that is ready for the model."""

    image: np.ndarray  # (H, W, 3): RGB, uint8, at its own size
    packed: Any  # what the backend made of it


class Detector:
    """A trained model with its preprocessing: `Detector.load("best.pth")("photo.jpg")`."""

    def __init__(
        self,
        backend: Backend,
        score_thr: float | None = None,
        batch_size: int | None = None,
        tile: int | None = None,
    ) -> None:
        """`load` explains the arguments."""
        if batch_size is not None and batch_size < 1:
            raise UserError(f"The batch size is {batch_size}. Give 1 or more.")
        self.backend, self.model, self.device = backend, backend.model, backend.device
        self.classes, self.size, self.traces = backend.classes, backend.size, backend.traces
        self.batch_size = batch_size or backend.batch_size
        self.tile = as_tile(backend.tile if tile is None else tile)
        choices = (score_thr, backend.score_thr, DEFAULT_SCORE_THR)
        self.score_thr = next(choice for choice in choices if choice is not None)

    @classmethod
    def load(
        cls,
        checkpoint: str | Path,
        config: str | Path | None = None,
        device: str | None = None,
        tta: bool = False,
        score_thr: float | None = None,
        batch_size: int | None = None,
        *,
        size: int | Sequence[int] | None = None,
        tile: int | None = None,
        amp: bool = False,
        compile: bool = False,
    ) -> "Detector":
        """Load a model.

        Args:
            checkpoint: A `.pth` or an exported `.onnx` file: a path, a URL or a published name.
            config: A config's path or shipped name. Only checkpoints from elsewhere need one.
            device: Such as "cpu" or "cuda:1". By default, CUDA if there is one.
            tta: Test at several scales and, if training mirrored its images, with a flip too.
            score_thr: Keep detections that score above this. By default, the threshold with the
                best F1 on validation, or 0.3 if the model has none.
            batch_size: The most images or tiles in one pass. By default, 1 on a CPU, else 8.
            size: The input's side, or its (long, short) sides. By default, as validated.
            tile: Detect in overlapping tiles of this many pixels. 0 for none; by default, as
                trained.
            amp: Run in mixed precision.
            compile: Run through `torch.compile`.
        """
        path = locate(checkpoint)
        backend: Backend
        if is_onnx(path):
            require_onnx()
            from .onnx.runtime import OnnxBackend

            backend = OnnxBackend(path, device)
            backend.refuse(size, config=config, tta=tta, amp=amp, compile=compile)
        else:
            from ..checkpoints.loading import load_model
            from .torch_backend import TorchBackend

            backend = TorchBackend(load_model(checkpoint, config, device, size), tta, amp, compile)
        return cls(backend, score_thr, batch_size, tile)

    @property
    def score_thr(self) -> float:
        """Only detections that score above this are returned. It may be changed between calls."""
        return self._score_thr

    @score_thr.setter
    def score_thr(self, value: float) -> None:
        self._score_thr = _as_threshold(value)

    @overload
    def __call__(self, images: ImageLike, score_thr: float | None = None) -> Detections: ...
    @overload
    def __call__(
        self, images: list[Any] | tuple[Any, ...], score_thr: float | None = None
    ) -> list[Detections]: ...
    def __call__(self, images: Any, score_thr: float | None = None) -> Any:
        """Detect objects in a path, a PIL image or an RGB uint8 array, or in each of a list.

        `score_thr` holds for this call only.
        """
        if isinstance(images, list | tuple):
            return list(self.stream(images, score_thr))
        return next(self.run([(None, self.prepare(images))], score_thr))[1]

    def stream(
        self, images: Iterable[ImageLike] | ImageLike, score_thr: float | None = None
    ) -> Iterator[Detections]:
        """Yield the detections of each image, or of each frame of a video file, in turn."""
        prepared = (future.result() for future in self.prepare_ahead(_as_images(images)))
        for _, detections in self.run(enumerate(prepared), score_thr):
            yield detections

    def prepare(self, image: ImageLike) -> Prepared:
        """Read and resize one image. Whatever is wrong with it is raised here, not in `run`."""
        rgb = _read(image)
        return Prepared(
            rgb, self.backend.prepare(rgb, str(image) if _is_path(image) else "The image")
        )

    def prepare_ahead(self, images: Iterable[ImageLike]) -> Iterator[Future[Prepared]]:
        """Prepare images in threads, and yield them in order. Files are read a batch ahead."""
        # Pixels in memory cannot wait: they may be a camera's, which the next frame overwrites.
        depth = 1 if self.tile else self.batch_size + THREADS
        return ahead(self.prepare, images, depth, can_wait=_is_path)

    def run(
        self, items: Iterable[tuple[Key, Prepared]], score_thr: float | None = None
    ) -> Iterator[tuple[Key, Detections]]:
        """Detect in prepared images, in batches and in order. Each key comes back untouched."""
        for batch in _batches(items, 1 if self.tile else self.batch_size):  # or tiles fill a batch
            keys, images = zip(*batch, strict=True)
            threshold = self.score_thr if score_thr is None else _as_threshold(score_thr)
            results = self.detect(images, threshold)
            for key, image, found in zip(keys, images, results, strict=True):
                fields: dict[str, Any] = dict(initial_points=None, cells=None) | found
                yield key, Detections(**fields, classes=self.classes, image=image.image)

    def detect(self, images: Sequence[Prepared], score_thr: float) -> list[Found]:
        """Give the arrays of each image's detections."""
        if self.tile:
            # Faint pieces take part in the merge, so that a threshold only ever leaves some out.
            floor = min(score_thr, self.backend.score_floor)
            results = [self._detect_in_tiles(image, self.tile, floor) for image in images]
        else:
            results = self.backend.detect([image.packed for image in images], score_thr)
        return [select(found, found["scores"] > score_thr) for found in results]

    def _detect_in_tiles(self, image: Prepared, tile: int, score_thr: float) -> Found:
        (whole,) = self.backend.detect([image.packed], score_thr)
        height, width = image.image.shape[:2]
        windows = tile_windows(width, height, tile)
        if len(windows) == 1:
            return whole
        inputs = (self.backend.prepare(image.image[y1:y2, x1:x2]) for x1, y1, x2, y2 in windows)
        tiles = []
        for batch in _batches(inputs, self.batch_size):
            tiles += self.backend.detect(batch, score_thr)
        return join_tiles(whole, tiles, windows)


def _batches(items: Iterable[Key], size: int) -> Iterator[list[Key]]:
    items = iter(items)
    while batch := list(islice(items, size)):
        yield batch


def _as_threshold(value: float) -> float:
    if not 0 <= value <= 1:
        raise UserError(f"The score threshold is {value}. Give a number from 0 to 1.")
    return value


def _is_path(image: object) -> bool:
    return isinstance(image, str | os.PathLike)


def _as_images(source: Any) -> Iterable[ImageLike]:
    """What to iterate over: not a path's letters, nor an image's rows."""
    if _is_path(source) and is_video(Path(source)) and os.path.isfile(source):
        return VideoReader(Path(source))
    is_picture = isinstance(source, np.ndarray) and source.shape[2:] in ((), (3,), (4,))
    return [source] if is_picture or _is_path(source) or isinstance(source, Image.Image) else source


def _read(image: object) -> np.ndarray:
    if isinstance(image, str | os.PathLike):
        if os.path.isdir(image):
            raise UserError(
                f"{image}: is a folder. Give a list of its images, such as "
                "sorted(Path(folder).glob('*.jpg')), or use `reppoints predict`."
            )
        if is_video(Path(image)) and os.path.isfile(image):
            raise UserError(
                f"{image}: is a video. Detector.stream(path) yields each frame's result."
            )
        return read_image(Path(image))
    if isinstance(image, Image.Image):
        return read_image(image)
    if not isinstance(image, np.ndarray):
        raise UserError(
            f"Cannot detect in a {type(image).__name__}. Give a path, a PIL image or an RGB array, "
            "or a list of them; Detector.stream takes any other iterable of them."
        )
    is_picture = image.ndim >= 2 and image.shape[2:] in ((), (3,), (4,)) and image.size > 0
    if image.dtype != np.uint8 or not is_picture:
        raise UserError(
            f"The array has shape {image.shape} and type {image.dtype}. Give one image as "
            "(height, width, 3) RGB, of type uint8 with values from 0 to 255."
        )
    return read_image(Image.fromarray(image))
