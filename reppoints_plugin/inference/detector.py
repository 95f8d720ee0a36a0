"""The Python API: load a checkpoint, call it on images."""

import math
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, overload

import cv2
import numpy as np
import torch
from mmengine.dataset import Compose, pseudo_collate
from PIL import Image

from ..checkpoints.loading import Loaded, load_model
from ..config.loading import inference_pipeline, is_type
from ..data.images import read_image
from ..errors import UserError
from .results import Detections
from .tta import TTAModel, tta_pipeline

ImageLike = str | os.PathLike[str] | Image.Image | np.ndarray
Key = TypeVar("Key")

# On a CPU, a batch is no faster than its images one by one.
_GPU_BATCH_SIZE = 8


class Prepared(NamedTuple):
    """An image that is ready for the model."""

    image: np.ndarray  # (H, W, 3): RGB, uint8, at its own size
    packed: dict[str, Any]  # what the test pipeline made of it


class Detector:
    """A trained model with its preprocessing: `Detector.load("best.pth")("photo.jpg")`."""

    def __init__(
        self,
        loaded: Loaded,
        tta: bool = False,
        score_thr: float = 0.3,
        batch_size: int | None = None,
    ) -> None:
        """Take over a loaded model. `load` explains the arguments."""
        if batch_size is not None and batch_size < 1:
            raise UserError(f"The batch size is {batch_size}. Give 1 or more.")
        self.classes = tuple(loaded.classes)
        self.device: torch.device = next(loaded.model.parameters()).device
        self.batch_size = batch_size or (1 if self.device.type == "cpu" else _GPU_BATCH_SIZE)
        self._pad_divisor: int = loaded.model.data_preprocessor.pad_size_divisor
        steps = _from_array(inference_pipeline(loaded.config))
        self._pipeline = Compose(tta_pipeline(steps, loaded.config) if tta else steps)
        self.model = TTAModel(loaded.model) if tta else loaded.model
        self._test_cfg = self.model.test_cfg if tta else loaded.model.final_test_cfg
        self.score_thr = score_thr

    @classmethod
    def load(
        cls,
        checkpoint: str | Path,
        config: str | Path | None = None,
        device: str | None = None,
        tta: bool = False,
        score_thr: float = 0.3,
        batch_size: int | None = None,
    ) -> "Detector":
        """Load a checkpoint.

        Args:
            checkpoint: The `.pth` file.
            config: A config's path or shipped name. Only checkpoints from elsewhere need one.
            device: Such as "cpu" or "cuda:1". By default, CUDA if there is one.
            tta: Test at several scales, with and without a flip.
            score_thr: Keep detections that score above this. It replaces the config's threshold.
            batch_size: The most images in one pass. By default, 1 on a CPU and 8 otherwise.
        """
        return cls(load_model(checkpoint, config, device), tta, score_thr, batch_size)

    @property
    def score_thr(self) -> float:
        """Only detections that score above this are returned. It may be changed between calls."""
        return self._test_cfg.score_thr

    @score_thr.setter
    def score_thr(self, value: float) -> None:
        if not 0 <= value <= 1:
            raise UserError(f"The score threshold is {value}. Give a number from 0 to 1.")
        self._test_cfg.score_thr = value

    @overload
    def __call__(self, images: ImageLike) -> Detections: ...
    @overload
    def __call__(self, images: list[Any] | tuple[Any, ...]) -> list[Detections]: ...
    def __call__(self, images: Any) -> Detections | list[Detections]:
        """Detect objects in a path, a PIL image or an RGB uint8 array, or in each of a list."""
        if isinstance(images, list | tuple):
            return list(self.stream(images))
        return next(self.stream([images]))

    def stream(self, images: Iterable[ImageLike]) -> Iterator[Detections]:
        """Yield each image's detections in turn, holding no more than one batch in memory."""
        for _, detections in self.run((None, self.prepare(image)) for image in images):
            yield detections

    def prepare(self, image: ImageLike) -> Prepared:
        """Read and resize one image. Whatever is wrong with it is raised here, not in `run`."""
        rgb = _read(image)
        try:
            # mmdet's pipelines take BGR.
            return Prepared(rgb, self._pipeline({"img": cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)}))
        except cv2.error as error:
            name = image if isinstance(image, str | os.PathLike) else "The image"
            raise UserError(
                f"{name}: at {rgb.shape[1]}x{rgb.shape[0]}, it would be less than a pixel thick at "
                "the model's input size. Cut it into shorter pieces."
            ) from error

    def run(self, items: Iterable[tuple[Key, Prepared]]) -> Iterator[tuple[Key, Detections]]:
        """Detect in prepared images, in batches and in order. Each key comes back untouched."""
        items = iter(items)
        while window := list(islice(items, self.batch_size)):
            keys, images = zip(*window, strict=True)
            yield from zip(keys, self._detect(images), strict=True)

    @torch.inference_mode()
    def _detect(self, images: tuple[Prepared, ...]) -> list[Detections]:
        # Group normalisation averages over padding too, so an image that was padded to the size of
        # a larger neighbour would get another result than it gets alone.
        batches = defaultdict(list)
        for index, image in enumerate(images):
            batches[self._padded_sizes(image)].append(index)
        results = {}
        for batch in batches.values():
            samples = self.model.test_step(pseudo_collate([images[i].packed for i in batch]))
            for i, sample in zip(batch, samples, strict=True):
                results[i] = Detections.from_instances(
                    sample.pred_instances, self.score_thr, self.classes, images[i].image
                )
        return [results[i] for i in range(len(images))]

    def _padded_sizes(self, image: Prepared) -> tuple[int, ...]:
        """The height and width of every view, in units of the padding."""
        inputs = image.packed["inputs"]
        views = inputs if isinstance(inputs, list) else [inputs]
        return tuple(math.ceil(side / self._pad_divisor) for v in views for side in v.shape[1:])


def _from_array(steps: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Make a test pipeline start from pixels in memory, with no file and no annotations."""
    load, *rest = steps
    start = dict(type="mmdet.LoadImageFromNDArray", to_float32=load.get("to_float32", False))
    return [start, *(step for step in rest if not is_type(step, "LoadAnnotations"))]


def _read(image: object) -> np.ndarray:
    if isinstance(image, str | os.PathLike):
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
