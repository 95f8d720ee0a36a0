"""The corner and foreground targets of a batch, made from its boxes alone."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..batching import blocks
from ..boxes import box_sizes
from ..point_sets import Grid
from ..targets import Targets


class CornerTargets(NamedTuple):
    """For the two corners, top left then bottom right."""

    heat: Tensor  # (B, N, 2), 1 at positives
    offsets: Tensor  # (B, N, 2, 2), in strides; meaningful at positives
    positive: Tensor  # (B, N, 2)


def corner_radius(boxes: Tensor) -> Tensor:
    """How far, in pixels, both corners can move inwards and keep an IoU of 0.7."""
    width, height = box_sizes(boxes).clamp(min=0).unbind(dim=-1)
    total = width + height
    return (total - (total.square() - 1.2 * width * height).sqrt()) / 4


def corner_targets(grid: Grid, targets: Targets) -> CornerTargets:
    """Mark, on every level, the cell nearest each corner, with a Gaussian around the corner."""
    (images, objects), count = targets.valid.shape, len(grid.centres)
    corners = targets.boxes.view(images, objects, 2, 2)
    radii = corner_radius(targets.boxes)[..., None, None]  # 0 for padding
    x, y = grid.centres.T.contiguous()
    heat = corners.new_zeros(images, 2, count)
    for block in blocks(targets.boxes, count):
        part, radius = corners[:, block], radii[:, block]
        squared = (x - part[..., :1]).square_() + (y - part[..., 1:]).square_()  # (B, g, 2, N)
        sigma = (2 * radius + 1) / 6
        bump = (squared / (-2 * sigma**2)).clamp_(min=-20).exp_()
        heat = heat.maximum(bump.masked_fill_(squared >= radius**2, 0).amax(dim=1))

    # Where corners share a cell, the last object's offset stands.
    assigned_gt = torch.full((images, count, 2), -1, device=corners.device)
    gt_inds = torch.where(targets.valid, torch.arange(objects, device=corners.device), -1)
    for (_, width), stride, level in zip(grid.shapes, grid.strides, grid.levels, strict=True):
        own = (targets.pad_sizes / stride).ceil().long().minimum(grid.level_sizes[level.start])
        nearest = (corners / stride - 0.5).ceil().long().clamp(min=0)
        column, line = nearest.minimum(own[:, None, None] - 1).unbind(-1)
        cells = level.start + line * width + column
        assigned_gt.scatter_reduce_(1, cells, gt_inds[..., None].expand_as(cells), "amax")
    goals = corners.gather(1, assigned_gt.clamp(min=0)[..., None].expand(-1, -1, -1, 2))
    offsets = (goals - grid.centres[:, None]) / grid.cell_strides[:, None, None]
    positive = assigned_gt >= 0
    return CornerTargets(heat.transpose(1, 2).masked_fill(positive, 1), offsets, positive)


def foreground_weights(grid: Grid, targets: Targets, classes: int) -> Tensor:
    """Give (B, N, classes): 1 / area of the smallest box of that class over the cell, else 0."""
    # Boxes are painted on the finest level, which the others sample as a nearest resize would.
    places = grid.centres / grid.cell_strides[:, None]
    x, y = (places * (grid.level_sizes[0] / grid.level_sizes)).floor().T.contiguous()
    left, top, right, bottom = (targets.boxes / grid.strides[0]).floor()[:, :, None].unbind(-1)
    areas = box_sizes(targets.boxes).clamp(min=0).prod(dim=-1).clamp(min=1)
    gt_weights = torch.where(targets.valid, 1 / areas, 0)[..., None]
    weights = gt_weights.new_zeros(len(areas), classes, len(x))
    for block in blocks(targets.boxes, len(x)):
        across = (x >= left[:, block]) & (x <= right[:, block])
        down = (y >= top[:, block]) & (y <= bottom[:, block])
        painted = torch.where(across & down, gt_weights[:, block], 0)
        labels = targets.labels[:, block, None].expand_as(painted)
        weights.scatter_reduce_(1, labels, painted, "amax")
    return weights.transpose(1, 2)
