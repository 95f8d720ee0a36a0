"""COCO's [x, y, width, height] as corners inside the image, and signs of another convention."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import UserError

# Coordinates are stored rounded, so an honest box can end this many pixels outside its image.
_ROUNDING = 0.05
_NEARLY_ALL = 0.95


class CleanBoxes(NamedTuple):
    """N boxes. Every field but `corners` is a mask of shape (N,)."""

    corners: np.ndarray  # (N, 4), as (x1, y1, x2, y2)
    empty: np.ndarray
    outside: np.ndarray
    clipped: np.ndarray
    backwards: np.ndarray  # had a negative width or height


def clean_boxes(boxes: np.ndarray, limits: np.ndarray) -> CleanBoxes:
    """Turn (N, 4) COCO boxes into corners, clipped to each one's image (width, height)."""
    start, size = boxes[:, :2], boxes[:, 2:]
    stated = np.hstack([np.minimum(start, start + size), np.maximum(start, start + size)])
    corners = stated.clip(0, np.tile(limits, 2))
    empty = (size == 0).any(axis=1)
    visible = (corners[:, 2:] > corners[:, :2]).all(axis=1)
    return CleanBoxes(
        corners=corners,
        empty=empty,
        outside=~visible & ~empty,
        clipped=visible & (np.abs(corners - stated) > _ROUNDING).any(axis=1),
        backwards=visible & (size.min(axis=1) < 0),
    )


def check_convention(path: Path, boxes: np.ndarray, areas: np.ndarray, limits: np.ndarray) -> None:
    """Refuse a file whose boxes, taken together, are not [x, y, width, height] in pixels."""
    sized = (boxes[:, 2:] != 0).all(axis=1)
    boxes, areas, limits = boxes[sized], areas[sized], limits[sized]
    if not len(boxes):
        return
    if _look_like_fractions(boxes):
        likely, fix = "0-1 fractions of the image", "Multiply them by the image's size"
    elif _look_like_corners(boxes, areas, limits):
        likely, fix = "corners, [x1, y1, x2, y2]", "Write them as [x1, y1, x2 - x1, y2 - y1]"
    else:
        return
    raise UserError(
        f"{path}: the boxes look like {likely}; the first is {boxes[0].tolist()}. "
        f"COCO needs [x, y, width, height] in pixels. {fix}."
    )


def _look_like_fractions(boxes: np.ndarray) -> bool:
    return bool((np.abs(boxes) < 1.5).all(axis=1).mean() >= _NEARLY_ALL)


def _look_like_corners(boxes: np.ndarray, areas: np.ndarray, limits: np.ndarray) -> bool:
    first, second = boxes[:, :2], boxes[:, 2:]
    fit = ((first >= -1) & (second >= first) & (second <= limits + 1)).all(axis=1)
    if fit.mean() < _NEARLY_ALL:
        return False
    # Large honest boxes fit as corners too, so something must also speak against widths:
    # they run well past the image, or the stated areas are those of corners.
    overrun = (first + second > 1.05 * limits).any(axis=1)
    area_agrees = np.isclose(areas, (second - first).prod(axis=1), rtol=1e-3)
    area_agrees &= ~np.isclose(areas, second.prod(axis=1), rtol=1e-2)
    return bool(overrun.sum() >= max(2, 0.1 * len(boxes)) or area_agrees.mean() > 0.5)
