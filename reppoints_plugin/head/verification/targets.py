"""The corner and foreground targets of one image, made from its boxes alone."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from ..point_sets import Grid

_BLOCK = 64  # objects at a time, which bounds memory


class CornerTargets(NamedTuple):
    """For N cells and the two corners, top left then bottom right."""

    heat: Tensor  # (N, 2), 1 at positives
    offsets: Tensor  # (N, 2, 2), in strides; meaningful at positives
    positive: Tensor  # (N, 2)


def corner_radius(boxes: Tensor) -> Tensor:
    """How far, in pixels, both corners can move inwards and keep an IoU of 0.7."""
    width, height = (boxes[:, 2:] - boxes[:, :2]).clamp(min=0).unbind(dim=1)
    total = width + height
    return (total - (total.square() - 1.2 * width * height).sqrt()) / 4


def corner_targets(grid: Grid, boxes: Tensor) -> CornerTargets:
    """Mark, on every level, the cell nearest each corner, with a Gaussian around the corner."""
    count = len(grid.centres)
    heat = boxes.new_zeros(count, 2)
    if len(boxes) == 0:
        return CornerTargets(heat, boxes.new_zeros(count, 2, 2), heat > 0)
    corners = boxes.view(-1, 2, 2)
    x, y = grid.centres.T.contiguous()
    for part, radius in zip(corners.split(_BLOCK), corner_radius(boxes).split(_BLOCK), strict=True):
        squared = (x - part[..., :1]).square_() + (y - part[..., 1:]).square_()  # (g, 2, N)
        radius = radius[:, None, None]
        sigma = (2 * radius + 1) / 6
        bump = (squared / (-2 * sigma**2)).clamp_(min=-20).exp_() * (squared < radius**2)
        heat = heat.maximum(bump.amax(dim=0).T)

    # Where corners share a cell, the last object's offset stands.
    owners = torch.full((count, 2), -1, device=boxes.device)
    objects = torch.arange(len(boxes), device=boxes.device)[:, None].expand(-1, 2)
    for (height, width), stride, level in zip(grid.sizes, grid.strides, grid.levels, strict=True):
        column, line = (corners / stride - 0.5).ceil().long().unbind(-1)
        cells = level.start + line.clamp(0, height - 1) * width + column.clamp(0, width - 1)
        owners.scatter_reduce_(0, cells, objects, "amax")
    owned = corners.gather(0, owners.clamp(min=0)[..., None].expand(-1, -1, 2))
    offsets = (owned - grid.centres[:, None]) / grid.cell_strides[:, None, None]
    return CornerTargets(heat.masked_fill(owners >= 0, 1), offsets, owners >= 0)


def foreground_weights(grid: Grid, boxes: Tensor, labels: Tensor, classes: int) -> Tensor:
    """Give (N, classes): 1 / area of the smallest box of that class over the cell, else 0."""
    height, width = grid.sizes[0]
    finest = boxes.new_zeros(classes, height * width)
    spans = (boxes / grid.strides[0]).floor()
    weights = 1 / (boxes[:, 2:] - boxes[:, :2]).clamp(min=0).prod(dim=1).clamp(min=1)
    x, y = (torch.arange(length, device=boxes.device) for length in (width, height))
    blocks = (values.split(_BLOCK) for values in (spans, weights, labels))
    for span, weight, label in zip(*blocks, strict=True):
        across = (x >= span[:, :1]) & (x <= span[:, 2:3])
        down = (y >= span[:, 1:2]) & (y <= span[:, 3:])
        painted = ((down * weight[:, None])[:, :, None] * across[:, None]).flatten(1)
        finest.scatter_reduce_(0, label[:, None].expand_as(painted), painted, "amax")
    maps = finest.view(1, classes, height, width)
    return torch.cat([F.interpolate(maps, size)[0].flatten(1).T for size in grid.sizes])
