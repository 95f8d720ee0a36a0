"""Converters turn point sets (..., K, 2) into boxes (..., 4), as (x1, y1, x2, y2)."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

Converter = Callable[[Tensor], Tensor]


def moment_boxes(points: Tensor, log_scale: Tensor) -> Tensor:
    """Centre a box on the points' mean, and size it by their spread times a learned factor."""
    centre = points.mean(dim=-2)
    # Divide by K - 1, not K: mmdet checkpoints learned their scale against that estimate.
    deviation = (points - centre[..., None, :]).norm(dim=-2) / math.sqrt(int(points.shape[-2]) - 1)
    half_size = deviation * log_scale.exp()
    return torch.cat([centre - half_size, centre + half_size], dim=-1)


def minmax_boxes(points: Tensor) -> Tensor:
    """Enclose all the points."""
    return torch.cat([points.min(dim=-2).values, points.max(dim=-2).values], dim=-1)


def partial_minmax_boxes(points: Tensor) -> Tensor:
    """Enclose the first four points."""
    return minmax_boxes(points[..., :4, :])


def corner_boxes(points: Tensor) -> Tensor:
    """Take point 0 as the top left corner and point 1 as the bottom right, unsorted."""
    return points[..., :2, :].flatten(-2)


# `moment` is not here, as it needs the head's learned scale.
CONVERTERS: dict[str, Converter] = {
    "minmax": minmax_boxes,
    "partial_minmax": partial_minmax_boxes,
    "exact_minmax": corner_boxes,
}


def register_converter(name: str, converter: Converter) -> None:
    """Make `converter` available as `transform_method=name`.

    Shifting or scaling the points along an axis must shift or scale their box likewise.
    """
    if name == "moment" or name in CONVERTERS:
        raise ValueError(f"A converter named {name!r} exists. Choose another name.")
    CONVERTERS[name] = converter


def carried(points: Tensor, old: Tensor, new: Tensor) -> Tensor:
    """Move points (M, K, 2) by the shift and stretch that takes boxes `old` to `new`."""
    stretch = (new[:, 2:] - new[:, :2]) / (old[:, 2:] - old[:, :2]).clamp(min=1e-6)
    return new[:, None, :2] + (points - old[:, None, :2]) * stretch[:, None]


def scale_gradient(value: Tensor, factor: float) -> Tensor:
    """Give the same value, with only `factor` of the gradient flowing back through it."""
    return value.detach() + factor * (value - value.detach()) if value.requires_grad else value
