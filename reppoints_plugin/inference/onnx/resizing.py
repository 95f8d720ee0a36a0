"""Resizing an image before the graph gets it. OpenCV does that several times faster than ONNX."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

_MEAN_COLOUR = (124, 116, 104)  # of ImageNet. Normalised, it is zero, like the model's own padding.


class Resizing(NamedTuple):
    """The arguments of the test pipeline's `Resize`."""

    scale: Sequence[int]
    keep_ratio: bool

    def size_of(self, width: int, height: int) -> tuple[int, int]:
        """The width and height to which an image is resized."""
        if not self.keep_ratio:
            return self.scale[0], self.scale[1]
        factor = min(max(self.scale) / max(width, height), min(self.scale) / min(width, height))
        return max(int(width * factor + 0.5), 1), max(int(height * factor + 0.5), 1)

    def fit(self, image: np.ndarray, shape: tuple[int, int] | None) -> tuple[np.ndarray, list[int]]:
        """Resize an image. Also give the array shape that the result has in the original pixels.

        A graph with a fixed `shape` needs one size. An image with other proportions is shrunk to
        fit that size, and is padded on the right or at the bottom.
        """
        original = np.array(image.shape[1::-1])
        size = np.array(self.size_of(*original))
        canvas = np.array(self.size_of(*shape)) if shape else size
        size = np.maximum((size * min(*canvas / size, 1)).round(), 1).astype(int)
        pixels = cv2.resize(image, size.tolist())
        if (size < canvas).any():
            right, bottom = canvas - size
            border = cv2.BORDER_CONSTANT
            pixels = cv2.copyMakeBorder(pixels, 0, bottom, 0, right, border, value=_MEAN_COLOUR)
        width, height = original * canvas / size
        return pixels, [round(height), round(width), 3]
