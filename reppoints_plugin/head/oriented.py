"""Geometry of oriented boxes (..., 8): the (x, y) of four corners, in their order around the box.

Any corner may come first, and the order may run either way. Arguments broadcast against each other.
Call these functions through `boxes.py`, which serves both kinds of box.
"""

import torch
from torch import Tensor

from .batching import may_count


def box_centres(boxes: Tensor) -> Tensor:
    """The (x, y) of each box's centre."""
    return (boxes[..., 0:2] + boxes[..., 4:6]) / 2


def _edges(boxes: Tensor) -> tuple[Tensor, Tensor]:
    """The two sides that meet at the first corner, as vectors (..., 2)."""
    return boxes[..., 2:4] - boxes[..., 0:2], boxes[..., 6:8] - boxes[..., 0:2]


def _cross(first: Tensor, second: Tensor) -> Tensor:
    return first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0]


def box_sizes(boxes: Tensor) -> Tensor:
    """The lengths (..., 2) of each box's own sides."""
    return torch.stack([torch.hypot(*edge.unbind(-1)) for edge in _edges(boxes)], dim=-1)


def area(boxes: Tensor) -> Tensor:
    """The area of each box."""
    across, down = _edges(boxes)
    return _cross(across, down).abs()


def hull(boxes: Tensor) -> Tensor:
    """The upright box (..., 4) around each box."""
    across, down = _edges(boxes)
    centre, half_size = box_centres(boxes), (across.abs() + down.abs()) / 2
    return torch.cat([centre - half_size, centre + half_size], dim=-1)


def of_same_kind(like: Tensor, upright: Tensor) -> Tensor:
    """The corners of upright boxes (..., 4)."""
    x1, y1, x2, y2 = upright.unbind(-1)
    return torch.stack([x1, y1, x2, y1, x2, y2, x1, y2], dim=-1)


def centre_offsets(boxes: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """How far points lie from each box's centre, along each of the box's own sides."""
    centre_x, centre_y = box_centres(boxes).unbind(-1)
    across, down = (torch.nn.functional.normalize(edge, dim=-1) for edge in _edges(boxes))
    x, y = x - centre_x, y - centre_y
    return x * across[..., 0] + y * across[..., 1], x * down[..., 0] + y * down[..., 1]


def contains(boxes: Tensor, points: Tensor) -> Tensor:
    """Whether points (..., 2) lie more than 0.01 pixels inside the boxes."""
    offsets = torch.stack(centre_offsets(boxes, *points.unbind(-1)), dim=-1)
    return (box_sizes(boxes) / 2 - offsets.abs()).amin(dim=-1) > 0.01


def in_box_frame(boxes: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Give K points (..., K) in the coordinates in which each box reaches from -1 to 1."""
    across, down = _edges(boxes)
    centre, signed_area = box_centres(boxes), _cross(across, down).unsqueeze(-1)
    x, y = x - centre[..., :1], y - centre[..., 1:]
    unit = _nonzero(signed_area / 2)
    return (
        (x * down[..., 1:] - y * down[..., :1]) / unit,
        (y * across[..., :1] - x * across[..., 1:]) / unit,
    )


def _nonzero(divisor: Tensor) -> Tensor:
    """Replace divisors near 0 by 1. The callers' results do not depend on those quotients."""
    return torch.where(divisor.abs() < 1e-7, torch.ones_like(divisor), divisor)


def _clamp_segments(start: Tensor, end: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Clamp both ends to [-1, 1]. Also give the shares of the way at which the new ends lie."""
    first, last, step = start.clamp(-1, 1), end.clamp(-1, 1), _nonzero(end - start)
    return first, last, ((first - start) / step).clamp(0, 1), ((last - start) / step).clamp(0, 1)


def intersection(first: Tensor, second: Tensor) -> Tensor:
    """The exact area that two boxes share, with its gradient.

    In the frame of `second`, that is the area of a polygon within a square. By Green's theorem, it
    is the integral of x dy around the polygon, with x and y clamped to the square. So no corner of
    the intersection has to be found or sorted, and edges that coincide are no special case.
    """
    x, y = in_box_frame(second, first[..., 0::2], first[..., 1::2])
    step_x = x.roll(-1, -1) - x
    top, bottom, enters, leaves = _clamp_segments(y, y.roll(-1, -1))
    # Along the part of an edge between those two heights, the clamped x is constant, then linear,
    # and then constant again.
    left, right, enters, leaves = _clamp_segments(x + enters * step_x, x + leaves * step_x)
    mean_x = right + (left - right) * (enters + leaves) / 2
    share = (mean_x * (bottom - top)).sum(-1).abs() / 4
    # For boxes that lie apart, the terms cancel only to within rounding.
    return torch.where(share > 2e-7, share, torch.zeros_like(share)) * area(second)


def hulls_meet(first: Tensor, second: Tensor) -> Tensor:
    """Whether the upright hulls overlap, as they do for all boxes that overlap."""
    a, b = hull(first), hull(second)
    along_x = (a[..., 0] < b[..., 2]) & (b[..., 0] < a[..., 2])
    return along_x & (a[..., 1] < b[..., 3]) & (b[..., 1] < a[..., 3])


def paired_iou(first: Tensor, second: Tensor) -> Tensor:
    """The exact intersection over the union, with its gradient."""
    shared = intersection(first, second)
    return shared / (area(first) + area(second) - shared).clamp(min=1e-6)


def _sparse_intersection(first: Tensor, second: Tensor) -> Tensor:
    """`intersection`, for which a CPU measures only the few pairs whose hulls overlap."""
    if not may_count(first) or first.dim() == second.dim() == 1:
        return intersection(first, second)
    near = hulls_meet(first, second)
    pairs = near.nonzero(as_tuple=True)
    first, second = (boxes.expand(*near.shape, 8)[pairs] for boxes in (first, second))
    shared = intersection(first, second)
    return shared.new_zeros(near.shape).index_put_(pairs, shared)


@torch.no_grad()
def iou(first: Tensor, second: Tensor) -> Tensor:
    """The exact intersection over the union, with no gradient."""
    shared = _sparse_intersection(first, second)
    return shared.div_((area(first) + area(second)).sub_(shared).clamp_(min=1e-6))


@torch.no_grad()
def iof(first: Tensor, second: Tensor) -> Tensor:
    """The share of `first` that lies in `second`, with no gradient."""
    return _sparse_intersection(first, second).div_(area(first).clamp_(min=1e-6))
