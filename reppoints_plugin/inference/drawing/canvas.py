"""An anti-aliased drawing surface over an image. Positions are (x, y), in pixels, y downwards.

A picture repeats a few dots and captions many times, so each is rendered only once.
"""

import math
from functools import lru_cache
from typing import Literal

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ... import geometry

Colour = tuple[int, int, int, int]  # red, green, blue and opacity, from 0 to 255
Shape = Literal["dot", "square"]

_SUBPIXEL_BITS = 2
_SUBPIXELS = 2**_SUBPIXEL_BITS  # Marks and lines are placed to a quarter of a pixel.
_FAR = 2**20  # A position beyond this is in no picture, and would overflow the drawing libraries.

_font = lru_cache(maxsize=64)(ImageFont.truetype)


class Canvas:
    def __init__(self, image: np.ndarray) -> None:
        self.height, self.width = image.shape[:2]
        self.picture = Image.fromarray(image)
        self._draw = ImageDraw.Draw(self.picture, "RGBA")

    def outline(self, box: np.ndarray, colour: Colour, width: float) -> None:
        """Draw a line of `width` that is centred on the edge of `box`."""
        if geometry.is_oriented(box):
            corners = geometry.to_corners(box)
            self.lines(corners, np.roll(corners, 1, axis=0), colour, width)
        elif _is_near(box):
            x1, x2 = sorted(box[0::2] - width / 2)
            y1, y2 = sorted(box[1::2] - width / 2)
            outer = [round(x1), round(y1), round(x2) + width - 1, round(y2) + width - 1]
            self._draw.rectangle(outer, outline=colour, width=round(width))

    def lines(self, starts: np.ndarray, ends: np.ndarray, colour: Colour, width: float) -> None:
        """Join each of `starts` (M, 2), or one start (2,), to its own one of `ends` (M, 2)."""
        pairs = np.stack(np.broadcast_arrays(starts, ends), axis=1)
        pairs = pairs[_is_near(pairs).all(axis=1)]
        if len(pairs) == 0:
            return
        size, margin = (self.width, self.height), width + 2
        x1, y1 = (pairs.min(axis=(0, 1)) - margin).clip(0, size).astype(int).tolist()
        x2, y2 = (pairs.max(axis=(0, 1)) + margin).clip(0, size).astype(int).tolist()
        if x1 < x2 and y1 < y2:
            mask = np.zeros((y2 - y1, x2 - x1), np.uint8)
            # Pillow's lines are not anti-aliased. OpenCV counts from the centre of the first pixel.
            fixed = ((pairs - (x1 + 0.5, y1 + 0.5)) * _SUBPIXELS).round().astype(np.int32)
            thickness = max(1, round(width))
            cv2.polylines(
                mask, list(fixed), False, colour[3], thickness, cv2.LINE_AA, _SUBPIXEL_BITS
            )
            self._draw.bitmap((x1, y1), Image.fromarray(mask), colour[:3])

    def marks(
        self, centres: np.ndarray, shape: Shape, radius: float, colour: Colour, rim: Colour
    ) -> None:
        """Put a filled `shape` with a thin rim at each of `centres` (M, 2)."""
        radius = round(radius * _SUBPIXELS) / _SUBPIXELS
        pixels, fractions = np.divmod((centres[_is_near(centres)] * _SUBPIXELS).round(), _SUBPIXELS)
        for (x, y), (dx, dy) in zip(pixels.tolist(), fractions.tolist(), strict=True):
            for size, ink in ((radius * 7 / 6, rim), (radius * 5 / 6, colour)):
                mask, reach = _mark(shape, size, dx / _SUBPIXELS, dy / _SUBPIXELS, ink[3])
                self._draw.bitmap((x - reach, y - reach), mask, ink[:3])


@lru_cache(maxsize=4096)
def caption_size(text: str, font_file: str, size: int) -> tuple[int, int]:
    """The width and height of `text` on its coloured ground."""
    width = math.ceil(_font(font_file, size).getlength(text)) + 2 * math.ceil(size / 4)
    return width, math.ceil(size * 1.25)


@lru_cache(maxsize=1024)
def caption_picture(text: str, font_file: str, size: int, colour: Colour) -> Image.Image:
    """Black `text` on a ground of `colour`."""
    picture = Image.new("RGB", caption_size(text, font_file, size), colour[:3])
    start = math.ceil(size / 4), round(size * 0.98)
    ImageDraw.Draw(picture).text(start, text, "black", _font(font_file, size), anchor="ls")
    return picture


def _is_near(positions: np.ndarray) -> np.ndarray:
    return (np.abs(positions) < _FAR).all(axis=-1)


@lru_cache(maxsize=4096)
def _mark(
    shape: Shape, radius: float, dx: float, dy: float, opacity: int
) -> tuple[Image.Image, int]:
    """The mask of a shape whose centre lies (dx, dy) from its middle, and half its side."""
    reach = math.ceil(radius) + 2
    centres = np.arange(-reach, reach) + 0.5
    x, y = np.abs(centres - dx)[None], np.abs(centres - dy)[:, None]
    distance = np.hypot(x, y) if shape == "dot" else np.maximum(x, y)
    covered = (radius - distance + 0.5).clip(0, 1)
    return Image.fromarray((covered * opacity).round().astype(np.uint8)), reach
