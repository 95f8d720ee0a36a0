"""The words in a picture: a font that can show them, and a place where they hide the least."""

import warnings
from functools import cache
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ... import geometry

# matplotlib ships this font, and finds others. Its import would take longer than many pictures.
_MATPLOTLIB = Path(find_spec("matplotlib").origin).parent  # type: ignore[union-attr, arg-type]
DEFAULT_FONT = str(_MATPLOTLIB / "mpl-data" / "fonts" / "ttf" / "DejaVuSans.ttf")


class Lettering(NamedTuple):
    """A class's name as it is drawn, and the font file to draw it with."""

    text: str
    font: str


@cache
def lettering(name: str, label: int) -> Lettering:
    """Find a font with every character of `name`. Without one, call the class by its number."""
    text = " ".join(name.split())
    if text.isascii() or _covers(DEFAULT_FONT, text):
        return Lettering(text, DEFAULT_FONT)
    from matplotlib.font_manager import findSystemFonts

    # Short file names first: they tend to be the regular weight of a family.
    installed = sorted(findSystemFonts(), key=lambda path: (len(Path(path).name), path))
    regular = [path for path in installed if "regular" in Path(path).name.lower()]
    for font in chain(regular, installed):
        if _covers(font, text):
            return Lettering(text, font)
    warnings.warn(
        f"No installed font can show the class name '{text}', so pictures call it 'class {label}'. "
        "Install a font for its script, such as Noto (Debian: fonts-noto-cjk, fonts-noto-core).",
        stacklevel=1,
    )
    return Lettering(f"class {label}", DEFAULT_FONT)


def _covers(font: str, text: str) -> bool:
    from matplotlib.ft2font import FT2Font

    try:
        face = FT2Font(font)
    except (OSError, RuntimeError):  # One damaged font on the machine is no reason to stop.
        return False
    return face.scalable and all(face.get_char_index(ord(character)) for character in text)


class Layout:
    """Hands out rectangles beside boxes, inside the picture, that never overlap each other."""

    def __init__(self, width: int, height: int, points: np.ndarray) -> None:
        """`points` (M, 2) are marks that a caption should leave in view where it can."""
        self._size = np.array([width, height])
        self._points = np.asfortranarray(np.hstack([points, points]))  # as boxes of no size
        self._taken = np.empty((0, 4))

    def claim(
        self, box: ArrayLike, width: int, height: int, may_hide: float, gap: float = 0
    ) -> tuple[int, int] | None:
        """The top-left corner of a free rectangle `gap` from the top or bottom of `box`, or None.

        A rectangle is free if it meets no earlier one, and covers at most `may_hide` points.
        """
        size = np.array([width, height])
        if (size > self._size).any():
            return None
        box = np.asarray(box, float)
        corners = geometry.to_corners(box).tolist()
        top, bottom = min(y for _, y in corners), max(y for _, y in corners)
        # A rotated box has only one corner at its top, and its caption must touch that corner.
        upper = [x for x, y in corners if y <= top + height / 2]
        lower = [x for x, y in corners if y >= bottom - height / 2]
        rows = [(upper, top - gap - height), (lower, bottom + gap)]
        # Inside a small box, the caption would hide the object that it names.
        if geometry.areas(box) > 3 * width * height:
            rows += [(upper, top - gap), (lower, bottom + gap - height)]
        starts = [(x, y) for xs, y in rows for x in (min(xs) - gap, max(xs) + gap - width)]
        wished = np.array(starts).round()
        low = wished.clip(0, self._size - size)
        places = np.hstack([low, low + size])
        hidden = _overlaps(places, self._points).sum(axis=1)
        free = ~_overlaps(places, self._taken).any(axis=1) & (hidden <= may_hide)
        if not free.any():
            return None
        # Above the top-left corner is where readers look, so each later place costs a little more.
        cost = hidden + 0.6 * np.arange(len(low))
        best = np.where(free, cost, np.inf).argmin()
        self._taken = np.vstack([self._taken, places[best]])
        return int(low[best, 0]), int(low[best, 1])


def _overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(M, N): which of the boxes `first` (M, 4) reach into which of `second` (N, 4)."""
    x1, y1, x2, y2 = first.T[:, :, None]
    left, top, right, bottom = second.T
    return (x1 < right) & (x2 > left) & (y1 < bottom) & (y2 > top)
