"""Pictures of detections: boxes, captions, points, and lines that show how the points moved."""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

import cv2
import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageColor, ImageDraw

from .. import geometry
from .captions import Colour, Layout, caption, lettering

# All are light, so that they stand out from their dark edges and suit black text.
_PALETTE = (
    "#ffd21f", "#2ee6e6", "#ff6f91", "#7bea4a", "#ff9633",
    "#b79cff", "#5cb3ff", "#ff8ff0", "#c9f5b0", "#e8c39e",
)  # fmt: skip
_WHITE, _EDGE, _SHADOW = (255, 255, 255, 255), (0, 0, 0, 217), (0, 0, 0, 89)
_SUBPIXEL_BITS = 2
_SUBPIXELS = 2**_SUBPIXEL_BITS
_FAR = 2**20  # A position beyond this is in no picture, and would overflow the drawing libraries.
_MIN_LONG_SIDE, _MIN_SHORT_SIDE, _MAX_ENLARGED_SIDE = 320, 20, 8192
_MIN_FONT_SIZE = 11
_MAX_HIDDEN_POINTS = 2


def draw(
    image_rgb: np.ndarray,
    boxes: ArrayLike,
    labels: ArrayLike,
    classes: Sequence[str],
    scores: ArrayLike | None = None,
    points: ArrayLike | None = None,
    initial_points: ArrayLike | None = None,
    cells: ArrayLike | None = None,
) -> Image.Image:
    """Draw N detections on a copy of an (H, W, 3) RGB uint8 image.

    `boxes` are (N, 4) as (x1, y1, x2, y2), or the corners (N, 4, 2) of rotated boxes. `labels`
    (N,) are indices into `classes`. `points` and `initial_points` (N, K, 2) and `cells` (N, 2) are
    (x, y), in the image's pixels. Lines join each cell to its initial points, and those to the
    refined `points`. An image that is too small for a caption is enlarged by a whole factor.
    """
    zoom = _zoom(*image_rgb.shape[:2])
    picture = Image.fromarray(image_rgb if zoom == 1 else image_rgb.repeat(zoom, 0).repeat(zoom, 1))
    ids = np.asarray(labels, dtype=int)
    if len(ids) == 0:
        return picture
    shapes = np.asarray(boxes, dtype=float).reshape(len(ids), -1) * zoom
    confidence = np.zeros(len(ids)) if scores is None else np.asarray(scores, dtype=float)
    best_first = (-confidence).argsort(kind="stable")
    stages = {
        name: np.asarray(given, dtype=float).reshape(len(ids), -1, 2) * zoom
        for name, given in dict(cell=cells, initial=initial_points, refined=points).items()
        if given is not None
    }

    # Lines, dots and text grow with the image, but stay small on a small object, so as not to
    # hide it. Small captions also keep a crowd readable.
    font_size = max(_MIN_FONT_SIZE, math.sqrt(picture.width * picture.height) / 44)
    sides = np.sqrt(np.abs(geometry.areas(shapes)))
    least = np.fmin(np.fmax(0.6 * sides, _MIN_FONT_SIZE), font_size)
    widths = np.fmax(sides / 30, np.fmin(font_size / 20, least / 9)).clip(1, font_size / 7)
    radii = np.fmax(sides / 18, least / 9).clip(max=font_size / 4)
    text_sizes = np.fmax(sides / 4, 0.7 * least).clip(_MIN_FONT_SIZE - 1, font_size)

    colours = [class_colour(label) for label in ids.tolist()]
    for i in best_first[::-1]:
        _outline(
            picture, shapes[i], _SHADOW, round(widths[i]) + 2 * math.ceil(round(widths[i]) / 4)
        )
        _outline(picture, shapes[i], colours[i], round(widths[i]))
    for i in best_first[::-1]:
        inks = dict(cell=_WHITE, initial=_WHITE, refined=colours[i])
        for start, end in pairwise(stages):
            _lines(picture, stages[start][i], stages[end][i], _SHADOW, 0.75 * radii[i])
            _lines(picture, stages[start][i], stages[end][i], inks[end], 0.35 * radii[i])
        for stage, centres in stages.items():
            radius = 0.65 * radii[i] if stage == "initial" else radii[i]
            _marks(picture, centres[i], radius, inks[stage], square=stage == "cell")

    layout = Layout(*picture.size, stages.get("refined", np.empty((0, 2))))
    # The best detection of each class always gets a caption, because it explains the colour.
    leaders = best_first[np.sort(np.unique(ids[best_first], return_index=True)[1])].tolist()
    for i in dict.fromkeys([*leaders, *best_first.tolist()]):
        name, font = lettering(classes[ids[i]], int(ids[i]))
        score = "" if scores is None else f"{confidence[i]:.2f}"
        may_hide = math.inf if i in leaders else _MAX_HIDDEN_POINTS
        # Where the whole caption has no room, the score alone may fit.
        for words in (name, "") if score else (name,):
            text = caption(words, score, font, round(text_sizes[i]), colours[i], picture.width)
            if place := layout.claim(shapes[i], *text.size, may_hide, gap=round(widths[i]) / 2):
                picture.paste(text, place)
                break
    return picture


def class_colour(label: int) -> Colour:
    """The colour of a class. It is the same in every picture."""
    # Beyond the palette, steps of the golden ratio keep the hues of neighbouring classes apart.
    hsl = f"hsl({label * 0.618034 % 1 * 360:f}, 95%, {66 + 7 * (label % 3)}%)"
    return *ImageColor.getrgb(_PALETTE[label] if label < len(_PALETTE) else hsl), 255


def _zoom(height: int, width: int) -> int:
    short, long = sorted((height, width))
    wanted = max(math.ceil(_MIN_LONG_SIDE / long), math.ceil(_MIN_SHORT_SIDE / short))
    return max(1, min(wanted, _MAX_ENLARGED_SIDE // long))


def _outline(picture: Image.Image, box: np.ndarray, colour: Colour, width: int) -> None:
    """Draw a line that is centred on the edge of `box`."""
    if geometry.is_oriented(box):
        corners = geometry.to_corners(box)
        _lines(picture, corners, np.roll(corners, 1, axis=0), colour, width)
    elif _is_near(box):
        low, high = (np.sort(box.reshape(2, 2), axis=0) - width / 2).round()
        ImageDraw.Draw(picture, "RGBA").rectangle([*low, *high + width - 1], None, colour, width)


def _lines(
    picture: Image.Image, starts: np.ndarray, ends: np.ndarray, colour: Colour, width: float
) -> None:
    """Join `starts` (M, 2) or (1, 2) to `ends` (M, 2). OpenCV anti-aliases; Pillow would not."""
    pairs = np.stack(np.broadcast_arrays(starts, ends), axis=1)
    pairs = pairs[_is_near(pairs).all(axis=1)]
    low = (pairs.min(axis=(0, 1), initial=_FAR) - width - 2).clip(0, picture.size).astype(int)
    high = (pairs.max(axis=(0, 1), initial=0) + width + 2).clip(0, picture.size).astype(int)
    if (low < high).all():
        mask = np.zeros((high - low)[::-1], np.uint8)
        # OpenCV counts from the centre of the first pixel.
        fixed = list(((pairs - low - 0.5) * _SUBPIXELS).round().astype(np.int32))
        thickness = max(1, round(width))
        cv2.polylines(mask, fixed, False, colour[3], thickness, cv2.LINE_AA, _SUBPIXEL_BITS)
        picture.paste(colour[:3], low.tolist(), Image.fromarray(mask))


def _marks(
    picture: Image.Image, centres: np.ndarray, radius: float, colour: Colour, square: bool
) -> None:
    """Put a dot or a square at each of `centres` (M, 2)."""
    mark = _mark(round(radius * _SUBPIXELS), colour, square)
    for corner in (centres[_is_near(centres)] - mark.width / 2).round().astype(int).tolist():
        picture.paste(mark, corner, mark)


@lru_cache(maxsize=1024)
def _mark(radius: int, colour: Colour, square: bool) -> Image.Image:
    """An RGBA dot or square with a dark edge. `radius` is in subpixels."""
    reach = math.ceil(radius * 7 / 6 / _SUBPIXELS)
    # Drawn large and then reduced, which anti-aliases it.
    large = Image.new("RGBA", ((2 * reach + 1) * _SUBPIXELS,) * 2)
    pen, centre = ImageDraw.Draw(large), (large.width - 1) / 2
    for size, ink in ((radius * 7 / 6, _EDGE), (radius * 5 / 6, colour)):
        box = [math.ceil(centre - size)] * 2 + [math.floor(centre + size)] * 2
        (pen.rectangle if square else pen.ellipse)(box, ink)
    return large.reduce(_SUBPIXELS)


def _is_near(positions: np.ndarray) -> np.ndarray:
    return (np.abs(positions) < _FAR).all(axis=-1)
