"""The shapes in label files as upright boxes (x1, y1, x2, y2), and as points on their outlines."""

import math
from collections.abc import Sequence

import numpy as np

from ..geometry import to_corners

Box = tuple[float, float, float, float]
Outline = Sequence[float] | np.ndarray  # x, y points, flat or as (K, 2)


def hull(coordinates: Sequence[float]) -> Box:
    """The box round the points x1, y1, x2, y2, and so on."""
    xs, ys = coordinates[0::2], coordinates[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def around(x: float, y: float, width: float, height: float) -> Box:
    """The box with its centre at (x, y)."""
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def rotated_hull(box: Sequence[float], degrees: float, ellipse: bool = False) -> Box:
    """The box round `box`, or round the ellipse in it, once that is turned about its centre."""
    x1, y1, x2, y2 = box
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    across, down = ((x2 - x1) * cos, (y2 - y1) * sin), ((x2 - x1) * sin, (y2 - y1) * cos)
    width, height = (math.hypot(a, b) if ellipse else abs(a) + abs(b) for a, b in (across, down))
    # Rounded, because the cosine of a right angle is not quite 0.
    return around((x1 + x2) / 2, (y1 + y2) / 2, round(width, 6), round(height, 6))


def rotated_corners(box: Sequence[float], degrees: float) -> np.ndarray:
    """The corners (4, 2) of `box`, once it is rotated clockwise on the screen about its centre."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    corners = to_corners(np.array(box, dtype=float))
    centre = corners.mean(axis=0)
    return centre + (corners - centre) @ [[cos, sin], [-sin, cos]]


def mask_outline(mask: np.ndarray, left: float = 0, top: float = 0) -> np.ndarray:
    """The corners (K, 2) of the first and the last pixel in each row of a mask (H, W)."""
    rows = np.flatnonzero(mask.any(axis=1))
    ends = mask[rows].argmax(axis=1), mask.shape[1] - mask[rows, ::-1].argmax(axis=1)
    corners = [np.column_stack([x, y]) for x in ends for y in (rows, rows + 1)]
    return np.concatenate(corners) + np.array([left, top], dtype=float)
