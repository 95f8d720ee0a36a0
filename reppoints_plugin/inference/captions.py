"""Captions in a picture: a font that can show them, and a place where they hide the least."""

import math
import warnings
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageFont

from .. import geometry

Colour = tuple[int, ...]  # red, green, blue and opacity, from 0 to 255

# matplotlib includes this font. Importing matplotlib takes longer than drawing many pictures.
_MATPLOTLIB = Path(find_spec("matplotlib").origin).parent  # type: ignore[union-attr, arg-type]
DEFAULT_FONT = str(_MATPLOTLIB / "mpl-data" / "fonts" / "ttf" / "DejaVuSans.ttf")
_load_font = lru_cache(maxsize=64)(ImageFont.truetype)


@cache
def lettering(name: str, label: int) -> tuple[str, str]:
    """The text and the font file for a class. If no font can show its name, use its number."""
    text = " ".join(name.split())
    if text.isascii() or _covers(DEFAULT_FONT, text):
        return text, DEFAULT_FONT
    from matplotlib.font_manager import findSystemFonts

    # Short file names first: they tend to be the regular weight of a family.
    installed = sorted(findSystemFonts(), key=lambda path: (len(Path(path).name), path))
    regular = [path for path in installed if "regular" in Path(path).name.lower()]
    for font in regular + installed:
        if _covers(font, text):
            return text, font
    warnings.warn(
        f"No installed font can show the class name '{text}', so pictures call it 'class {label}'. "
        "Install a font for its script, such as Noto (Debian: fonts-noto-cjk, fonts-noto-core).",
        stacklevel=1,
    )
    return f"class {label}", DEFAULT_FONT


def _covers(font: str, text: str) -> bool:
    from matplotlib.ft2font import FT2Font

    try:
        face = FT2Font(font)
    except (OSError, RuntimeError):  # One damaged font on the machine is no reason to stop.
        return False
    return face.scalable and all(face.get_char_index(ord(character)) for character in text)


@lru_cache(maxsize=2048)  # Pictures repeat the same few captions, and text is slow to draw.
def caption(
    name: str, score: str, font_file: str, size: int, colour: Colour, max_width: int
) -> Image.Image:
    """Black text on `colour`. The name is shortened to fit in `max_width`."""
    font, margin = _load_font(font_file, size), math.ceil(size / 4)
    text = f"{name} {score}".strip()
    while (width := math.ceil(font.getlength(text)) + 2 * margin) > max_width and name:
        name = name[: len(name) * 9 // 10]
        text = f"{name}… {score}".strip()
    picture = Image.new("RGB", (width, math.ceil(size * 1.25)), colour[:3])
    ImageDraw.Draw(picture).text((margin, round(size * 0.98)), text, "black", font, anchor="ls")
    return picture


class Layout:
    """Finds places for captions: next to their boxes, inside the picture, and never overlapping."""

    def __init__(self, width: int, height: int, points: np.ndarray) -> None:
        """A caption should not hide the `points` (..., 2)."""
        self._taken = np.zeros((height, width), bool)
        self._x, self._y = points.reshape(-1, 2).T.copy()

    def claim(
        self, box: ArrayLike, width: int, height: int, may_hide: float, gap: float = 0
    ) -> tuple[int, int] | None:
        """The top-left corner of a free place, `gap` from the top or bottom of `box`, or None.

        A place is free if it overlaps no earlier one, and hides at most `may_hide` points.
        """
        last_y, last_x = self._taken.shape[0] - height, self._taken.shape[1] - width
        box = np.asarray(box, float)
        if min(last_x, last_y) < 0 or not np.isfinite(box).all():
            return None
        corners = geometry.to_corners(box).tolist()
        top, bottom = min(y for _, y in corners), max(y for _, y in corners)
        # A rotated box has only one corner at its top, and its caption must touch that corner.
        upper = [x for x, y in corners if y <= top + height / 2]
        lower = [x for x, y in corners if y >= bottom - height / 2]
        rows = [(upper, top - gap - height), (lower, bottom + gap)]
        # Inside a small box, the caption would hide the object.
        if geometry.areas(box) > 3 * width * height:
            rows += [(upper, top - gap), (lower, bottom + gap - height)]
        starts = [(x, y) for xs, y in rows for x in (min(xs) - gap, max(xs) + gap - width)]
        choices = []
        for rank, (left, upper_edge) in enumerate(starts):
            x, y = min(max(round(left), 0), last_x), min(max(round(upper_edge), 0), last_y)
            across = (self._x > x) & (self._x < x + width)
            hidden = np.count_nonzero(across & (self._y > y) & (self._y < y + height))
            if hidden <= may_hide and not self._taken[y : y + height, x : x + width].any():
                # Readers look above the top-left corner first, so each later place costs more.
                choices.append((hidden + 0.6 * rank, x, y))
                if hidden == 0:  # No later place can be better.
                    break
        if not choices:
            return None
        _, x, y = min(choices)
        self._taken[y : y + height, x : x + width] = True
        return x, y
