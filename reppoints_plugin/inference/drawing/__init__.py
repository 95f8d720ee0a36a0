"""Pictures of detections: boxes, captions, points, and lines that show how the points moved."""

import math
import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageColor

from ... import geometry
from .canvas import Canvas, Colour, caption_picture, caption_size
from .captions import Layout, lettering

# All are light, so that they stand out from their dark rims and take black text.
_PALETTE = (
    "#ffd21f", "#2ee6e6", "#ff6f91", "#7bea4a", "#ff9633",
    "#b79cff", "#5cb3ff", "#ff8ff0", "#c9f5b0", "#e8c39e",
)  # fmt: skip
_WHITE: Colour = (255, 255, 255, 255)
_RIM: Colour = (0, 0, 0, 217)
_SHADOW: Colour = (0, 0, 0, 89)

_MIN_LONG_SIDE = 320
_MIN_SHORT_SIDE = 20
_MAX_ENLARGED_SIDE = 8192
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

    `boxes` are (N, 4) as (x1, y1, x2, y2), or rotated, as their corners (N, 4, 2). `labels` (N,)
    index `classes`. `points` and `initial_points` (N, K, 2) and `cells` (N, 2) are (x, y). All
    are in the image's pixels.
    Lines run from each cell to its initial points, and on from there to the refined `points`.

    The picture has the image's size, unless that is too small to carry a caption: then it is
    enlarged by a whole factor.
    """
    zoom = _zoom(*image_rgb.shape[:2])
    canvas = Canvas(image_rgb if zoom == 1 else image_rgb.repeat(zoom, 0).repeat(zoom, 1))
    ids = np.asarray(labels, dtype=int)
    if len(ids) == 0:
        return canvas.picture
    shapes = np.asarray(boxes, dtype=float).reshape(len(ids), -1) * zoom
    refined, initial, origins = (
        None if given is None else np.asarray(given, dtype=float) * zoom
        for given in (points, initial_points, cells)
    )
    confidence = None if scores is None else np.asarray(scores, dtype=float)
    best_first = np.arange(len(ids)) if confidence is None else (-confidence).argsort(kind="stable")

    font_size = max(_MIN_FONT_SIZE, math.sqrt(canvas.width * canvas.height) / 44)
    # Lines and dots shrink with a small object, or they would be all that is seen of it.
    sides = np.sqrt(np.abs(geometry.areas(shapes)))
    # Their least size follows the image, unless the object is no larger than a line of its text.
    least = np.fmin(np.fmax(0.6 * sides, _MIN_FONT_SIZE), font_size)
    widths = np.fmax(sides / 30, np.fmin(font_size / 20, least / 9)).clip(1, font_size / 7).round()
    radii = np.fmax(sides / 18, least / 9).clip(max=font_size / 4)
    text_sizes = np.fmax(sides / 4, 0.7 * least).clip(_MIN_FONT_SIZE - 1, font_size)

    for i in best_first[::-1]:
        canvas.outline(shapes[i], _SHADOW, widths[i] + 2 * math.ceil(widths[i] / 4))
        canvas.outline(shapes[i], class_colour(ids[i]), widths[i])
    for i in best_first[::-1]:
        own = (None if given is None else given[i] for given in (refined, initial, origins))
        _draw_point_set(canvas, class_colour(ids[i]), radii[i], *own)

    in_view = np.empty((0, 2)) if refined is None else refined.reshape(-1, 2)
    layout = Layout(canvas.width, canvas.height, in_view)
    # The best of each class goes first, whatever it hides: its caption is the key to the colour.
    keys = best_first[np.sort(np.unique(ids[best_first], return_index=True)[1])]
    for i in [*keys, *best_first[~np.isin(best_first, keys)]]:
        name, font = lettering(classes[ids[i]], int(ids[i]))
        score = "" if confidence is None else f"{confidence[i]:.2f}"
        # Small objects get smaller captions, which is what keeps a crowd readable.
        size = round(text_sizes[i])
        may_hide = math.inf if i in keys else _MAX_HIDDEN_POINTS
        # Where there is no room for the whole caption, the score alone may fit.
        for text in filter(None, (_shortened(name, score, font, size, canvas.width), score)):
            extent = _measure(text, font, size)
            if place := layout.claim(shapes[i], *extent, may_hide, gap=widths[i] / 2):
                canvas.picture.paste(caption_picture(text, font, size, class_colour(ids[i])), place)
                break
    return canvas.picture


def class_colour(label: int) -> Colour:
    """The colour of a class, the same in every picture."""
    # Beyond the palette, steps of the golden ratio keep any run of hues far apart.
    hsl = f"hsl({label * 0.618034 % 1 * 360:f}, 95%, {66 + 7 * (label % 3)}%)"
    red, green, blue, *_ = ImageColor.getrgb(_PALETTE[label] if label < len(_PALETTE) else hsl)
    return red, green, blue, 255


def _zoom(height: int, width: int) -> int:
    short, long = sorted((height, width))
    wanted = max(math.ceil(_MIN_LONG_SIDE / long), math.ceil(_MIN_SHORT_SIDE / short))
    return max(1, min(wanted, _MAX_ENLARGED_SIDE // long))


def _draw_point_set(
    canvas: Canvas,
    colour: Colour,
    radius: float,
    refined: np.ndarray | None,
    initial: np.ndarray | None,
    cell: np.ndarray | None,
) -> None:
    stops = [stop for stop in (cell, initial, refined) if stop is not None]
    for starts, ends in pairwise(stops):
        canvas.lines(starts, ends, _SHADOW, radius * 0.75)
        canvas.lines(starts, ends, _WHITE if ends is initial else colour, radius * 0.35)
    if cell is not None:
        canvas.marks(cell[None], "square", radius, _WHITE, _RIM)
    if initial is not None:
        canvas.marks(initial, "dot", radius * 0.65, _WHITE, _RIM)
    if refined is not None:
        canvas.marks(refined, "dot", radius, colour, _RIM)


def _shortened(name: str, score: str, font: str, size: int, max_width: int) -> str:
    """The name and the score, with as much of the name as fits in the picture."""
    text = f"{name} {score}".strip()
    while name and _measure(text, font, size)[0] > max_width:
        name = name[: len(name) * 9 // 10]
        text = f"{name}… {score}".strip()
    return text


def _measure(text: str, font: str, size: int) -> tuple[int, int]:
    # Measuring is slow. Digits are equally wide, so one measurement serves every score.
    return caption_size(re.sub("[1-9]", "0", text), font, size)
