"""Geometry of boxes (..., 4), as (x1, y1, x2, y2). Arguments broadcast against each other.

A function that is marked `_or_oriented` also takes oriented boxes (..., 8), so the assigners and
the criterion serve both kinds without asking which they have.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

import torch
from torch import Tensor

from . import oriented

_Result = TypeVar("_Result")


def _or_oriented(upright: Callable[..., _Result]) -> Callable[..., _Result]:
    """Hand oriented boxes to the function of the same name in `oriented.py`."""
    by_width = {4: upright, 8: getattr(oriented, upright.__name__)}

    @wraps(upright)
    def either(boxes: Tensor, *others: Any) -> _Result:
        return by_width[int(boxes.shape[-1])](boxes, *others)

    return either


@_or_oriented
def hull(boxes: Tensor) -> Tensor:
    """The upright box around each box."""
    return boxes


@_or_oriented
def of_same_kind(like: Tensor, upright: Tensor) -> Tensor:
    """Give upright boxes in the form that the boxes `like` have."""
    return upright


@_or_oriented
def centre_offsets(boxes: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """How far points lie from each box's centre, along its width and along its height."""
    centre_x, centre_y = box_centres(boxes).unbind(-1)
    return x - centre_x, y - centre_y


@_or_oriented
def box_centres(boxes: Tensor) -> Tensor:
    """The (x, y) of each box's centre."""
    return (boxes[..., :2] + boxes[..., 2:]) / 2


@_or_oriented
def box_sizes(boxes: Tensor) -> Tensor:
    """The (width, height) of each box; negative if it is inside out."""
    return boxes[..., 2:] - boxes[..., :2]


def _sides(boxes: Tensor) -> Tensor:
    # mmdet's IoU interleaves x and y, which on a CPU is several times slower than four planes.
    return boxes.detach().movedim(-1, 0).contiguous()


def _area(a: Tensor) -> Tensor:
    return (a[2] - a[0]) * (a[3] - a[1])


def _intersection(a: Tensor, b: Tensor) -> Tensor:
    width = torch.minimum(a[2], b[2]).sub_(torch.maximum(a[0], b[0])).clamp_(min=0)
    return width.mul_(torch.minimum(a[3], b[3]).sub_(torch.maximum(a[1], b[1])).clamp_(min=0))


@_or_oriented
def iou(first: Tensor, second: Tensor) -> Tensor:
    """The intersection over the union, with no gradient."""
    a, b = _sides(first), _sides(second)
    shared = _intersection(a, b)
    return shared.div_((_area(a) + _area(b)).sub_(shared).clamp_(min=1e-6))


@_or_oriented
def iof(first: Tensor, second: Tensor) -> Tensor:
    """The share of `first` that lies in `second`, with no gradient."""
    a, b = _sides(first), _sides(second)
    return _intersection(a, b).div_(_area(a).clamp_(min=1e-6))


def giou(first: Tensor, second: Tensor, eps: float = 1e-6) -> Tensor:
    """The generalised IoU (Rezatofighi et al., 2019), with its gradient."""

    def area(size: Tensor) -> Tensor:
        return size[..., 0] * size[..., 1]  # the backward pass of `prod` waits for the device

    low, high = torch.minimum(first, second), torch.maximum(first, second)
    shared = area((low[..., 2:] - high[..., :2]).clamp(min=0))
    hull = area((high[..., 2:] - low[..., :2]).clamp(min=0)).clamp(min=eps)
    union = (area(box_sizes(first)) + area(box_sizes(second)) - shared).clamp(min=eps)
    return shared / union - (hull - union) / hull


@_or_oriented
def contains(boxes: Tensor, points: Tensor) -> Tensor:
    """Whether points (..., 2) lie more than 0.01 pixels inside the boxes."""
    return torch.minimum(points - boxes[..., :2], boxes[..., 2:] - points).amin(dim=-1) > 0.01


def clip_boxes(boxes: Tensor, size: Tensor) -> Tensor:
    """Clip boxes to an image of `size` (width, height)."""
    return boxes.clamp(min=0).minimum(torch.cat([size, size], dim=-1))


def large_enough(boxes: Tensor, min_size: float) -> Tensor:
    """Which boxes are wider and higher than `min_size`; all, if that is negative."""
    return box_sizes(boxes).min(dim=-1).values > (min_size if min_size >= 0 else -torch.inf)


def move_points(points: Tensor, old: Tensor, new: Tensor) -> Tensor:
    """Move points (M, K, 2) by the shift and stretch that takes boxes `old` to `new`."""
    stretch = box_sizes(new) / box_sizes(old).clamp(min=1e-6)
    return new[:, None, :2] + (points - old[:, None, :2]) * stretch[:, None]
