"""Geometry of upright and oriented boxes, on NumPy arrays.

An array of boxes is (..., 4), upright as (x1, y1, x2, y2), or (..., 8), the four corners of a
rotated rectangle in the order of its outline. Every function takes both, so that its caller need
not know which it has. Functions of two arrays pair their rows, and broadcast.
"""

import math

import cv2
import numpy as np

ORIENTED = 8  # how many numbers an oriented box has
_CORNER_COLUMNS = [0, 1, 2, 1, 2, 3, 0, 3]


def is_oriented(boxes: np.ndarray) -> bool:
    return boxes.shape[-1] == ORIENTED


def to_corners(boxes: np.ndarray) -> np.ndarray:
    """The corners (..., 4, 2) of boxes. An upright box's go clockwise from its top left."""
    columns = boxes if is_oriented(boxes) else boxes[..., _CORNER_COLUMNS]
    return columns.reshape(*boxes.shape[:-1], 4, 2)


def around(x: float, y: float, width: float, height: float) -> tuple[float, ...]:
    """The upright box with its centre at (x, y)."""
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def rotate(points: np.ndarray, radians: float) -> np.ndarray:
    """Rotate points (..., 2) about the origin, clockwise on the screen."""
    cos, sin = math.cos(radians), math.sin(radians)
    return points @ np.array([[cos, sin], [-sin, cos]])


def rotate_box(box: np.ndarray, degrees: float) -> np.ndarray:
    """The oriented box (8,) that one box becomes when it is rotated about its centre."""
    corners = to_corners(box)
    centre = corners.mean(axis=0)
    # Rounding takes away the noise of sines and cosines, so a right angle stays upright.
    return (centre + rotate(corners - centre, math.radians(degrees))).round(9).ravel()


def mask_outline(mask: np.ndarray, left: float = 0, top: float = 0) -> np.ndarray:
    """The corners (K, 2) of the first and the last pixel in each row of a mask (H, W)."""
    rows = np.flatnonzero(mask.any(axis=1))
    ends = mask[rows].argmax(axis=1), mask.shape[1] - mask[rows, ::-1].argmax(axis=1)
    corners = [np.column_stack([x, y]) for x in ends for y in (rows, rows + 1)]
    return np.concatenate(corners) + np.array([left, top], dtype=float)


def enclose(points: np.ndarray, oriented: bool) -> np.ndarray:
    """The smallest box around one set of points (K, 2), or around many small sets (..., K, 2).

    The order of the points does not matter. An oriented box's corners go clockwise on the
    screen, and its first side points to the right, within 45 degrees.
    """
    if not oriented:
        return np.concatenate([points.min(axis=-2), points.max(axis=-2)], axis=-1)
    if points.ndim == 2:
        return least_rectangle(points)
    # Two rectangles can be equally small. Sorting the points makes the choice the same each time.
    ordered = np.sort(_as_complex(points), axis=-1)
    first, second = np.triu_indices(ordered.shape[-1])
    boxes = _least_rectangles(ordered, ordered[..., second] - ordered[..., first])
    return boxes.astype(np.result_type(points, np.float32))


def least_rectangle(polygon: np.ndarray) -> np.ndarray:
    """The oriented box (8,) around one polygon (K, 2) of any length. See `enclose`."""
    polygon = np.unique(polygon, axis=0)
    convex = cv2.convexHull(polygon.astype(np.float32), returnPoints=False)
    outline = _as_complex(polygon[convex.ravel().astype(int)])
    return _least_rectangles(outline, np.roll(outline, 1) - outline)


def hulls(boxes: np.ndarray) -> np.ndarray:
    """The upright bounding box (..., 4) of each box."""
    return enclose(to_corners(boxes), oriented=False) if is_oriented(boxes) else boxes


def sides(boxes: np.ndarray) -> np.ndarray:
    """The lengths (..., 2) of each box's own sides: the width and height of an upright box."""
    if is_oriented(boxes):
        return np.linalg.norm(np.diff(to_corners(boxes)[..., :3, :], axis=-2), axis=-1)
    return boxes[..., 2:] - boxes[..., :2]


def areas(boxes: np.ndarray) -> np.ndarray:
    if is_oriented(boxes):
        diagonals = boxes[..., 4:] - boxes[..., :4]
        return np.abs(_cross(diagonals[..., :2], diagonals[..., 2:])) / 2
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def contains(boxes: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Whether each point (..., 2) is in its box or on the outline. An empty box contains none."""
    relative = to_box_frame(points[..., None, :], boxes)[..., 0, :]
    return ((relative >= 0) & (relative <= 1)).all(axis=-1) & (areas(boxes) > 0)


def to_box_frame(points: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Express points (..., K, 2) along their box's sides, so that the box is the unit square."""
    corners = to_corners(boxes).astype(float)
    origin = corners[..., :1, :]
    along, across = corners[..., 1:2, :] - origin, corners[..., 3:, :] - origin
    scaled = np.stack([_cross(points - origin, across), _cross(along, points - origin)], axis=-1)
    area = _cross(along, across)[..., None]
    return scaled / np.where(area == 0, np.inf, area)


def from_box_frame(relative: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Undo `to_box_frame`."""
    corners = to_corners(boxes)
    return corners[..., :1, :] + relative @ (corners[..., 1::2, :] - corners[..., :1, :])


def clip(boxes: np.ndarray, window: np.ndarray) -> np.ndarray:
    """Shrink each box along its own sides, to its part in the upright `window` (4,).

    An oriented box with only a corner outside stays as it is. One that is cut across gets shorter.
    """
    if not is_oriented(boxes):
        return boxes.clip(window[[0, 1, 0, 1]], window[[2, 3, 2, 3]]).astype(boxes.dtype)
    outline = from_box_frame(_into_unit_square(to_box_frame(to_corners(boxes), window)), window)
    relative = to_box_frame(outline, boxes)
    in_box = (np.abs(relative - 0.5) < 0.5001).all(axis=-1, keepdims=True)
    low = relative.min(axis=-2, initial=1, where=in_box)
    high = np.maximum(low, relative.max(axis=-2, initial=0, where=in_box))
    part = to_corners(np.concatenate([low, high], axis=-1).clip(0, 1))
    return from_box_frame(part, boxes).reshape(boxes.shape).astype(boxes.dtype)


def intersections(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The exact area that each pair of boxes shares. One may be upright and the other oriented."""
    if is_oriented(first) or is_oriented(second):
        # This takes about a microsecond for a pair, where shapely takes fifteen.
        outline = _into_unit_square(to_box_frame(to_corners(first), second))
        share = np.abs(_cross(outline, np.roll(outline, -1, axis=-2)).sum(axis=-1)) / 2
        return share * areas(second)
    width = np.minimum(first[..., 2], second[..., 2]) - np.maximum(first[..., 0], second[..., 0])
    height = np.minimum(first[..., 3], second[..., 3]) - np.maximum(first[..., 1], second[..., 1])
    return width.clip(min=0) * height.clip(min=0)


def share_inside(boxes: np.ndarray, window: np.ndarray) -> np.ndarray:
    """The fraction of each box's area that lies in `window`, which is a box too. 0 if empty."""
    return _ratio(intersections(boxes, window), areas(boxes))


def paired_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The exact IoU of each pair. For every pair of N and M boxes, pass `first[:, None]`."""
    shared = intersections(first, second)
    return _ratio(shared, areas(first) + areas(second) - shared)


def _least_rectangles(points: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """The smallest rectangle around complex points (..., K) along one of `directions` (..., D)."""
    # A rectangle is the same after a 90-degree rotation, so each angle is reduced to at most 45.
    angles = (np.angle(directions) + np.pi / 4) % (np.pi / 2) - np.pi / 4
    turns = np.exp(1j * angles)
    turned = points[..., None, :] * turns[..., None].conj()
    bounds = enclose(np.stack([turned.real, turned.imag], axis=-1), oriented=False)
    best = areas(bounds).argmin(axis=-1)[..., None]
    box = np.take_along_axis(bounds, best[..., None], axis=-2)[..., 0, :]
    # Points on one line must give no area at all, in spite of rounding.
    box[..., 2:] = np.where(sides(box) < 1e-9, box[..., :2], box[..., 2:])
    corners = _as_complex(to_corners(box)) * np.take_along_axis(turns, best, axis=-1)
    return np.stack([corners.real, corners.imag], axis=-1).reshape(*box.shape[:-1], ORIENTED)


def _into_unit_square(polygons: np.ndarray) -> np.ndarray:
    """Move every point on the outline of polygons (..., K, 2) to the nearest in the unit square.

    The new outline (..., 5 K, 2) encloses just the part of the polygon that lies in the square.
    A moved edge bends only where it crosses one of the square's four lines.
    """
    starts = polygons[..., None, :]
    edges = np.roll(starts, -1, axis=-3) - starts
    crossings = (np.array([[0.0], [1.0]]) - starts) / np.where(edges == 0, np.inf, edges)
    bends = np.sort(crossings.reshape(*polygons.shape[:-1], 4).clip(0, 1), axis=-1)
    steps = np.concatenate([np.zeros_like(bends[..., :1]), bends], axis=-1)
    outline = (starts + steps[..., None] * edges).clip(0, 1)
    return outline.reshape(*polygons.shape[:-2], 5 * polygons.shape[-2], 2)


def _as_complex(points: np.ndarray) -> np.ndarray:
    return points[..., 0].astype(float) + 1j * points[..., 1].astype(float)


def _cross(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0]


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return (part / np.where(whole > 0, whole, np.inf)).clip(max=1)
