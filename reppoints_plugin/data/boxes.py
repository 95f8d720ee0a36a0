"""Other shapes as upright boxes (x1, y1, x2, y2)."""

import math
from collections.abc import Sequence

Box = tuple[float, float, float, float]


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
