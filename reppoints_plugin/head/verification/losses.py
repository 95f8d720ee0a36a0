"""The losses of the corner and foreground tasks, with their published weights."""

import torch
from torch import Tensor
from torch.nn import functional as F

from ..point_sets import Evidence, Grid, Objects
from .targets import corner_targets, foreground_weights


def verification_losses(evidence: Evidence, grid: Grid, batch: list[Objects]) -> dict[str, Tensor]:
    """Give `loss_heatmap`, `loss_offset` and `loss_sem`."""
    heat, offset, corners = (evidence.corner_logits.new_zeros(2) for _ in range(3))
    for image, objects in enumerate(batch):
        own, cells = grid.within(objects.pad_shape)
        target = corner_targets(own, objects.boxes)
        hit, miss = _focal_terms(evidence.corner_logits[image, cells])
        heat = heat + torch.where(target.positive, hit, (1 - target.heat) ** 4 * miss).sum(dim=0)
        error = F.smooth_l1_loss(
            evidence.corner_offsets[image, cells], target.offsets, reduction="none", beta=1 / 9
        )
        offset = offset + (error.sum(dim=-1) * target.positive).sum(dim=0)
        corners = corners + target.positive.sum(dim=0).clamp(min=1)

    classes = evidence.foreground_logits.shape[-1]
    weights = torch.stack([foreground_weights(grid, o.boxes, o.labels, classes) for o in batch])
    hit, miss = _focal_terms(evidence.foreground_logits)
    inside = 0.25 * (weights * hit).sum() / weights.sum().clamp(min=1e-12)
    outside = 0.75 * (miss * (weights == 0)).sum() / (weights > 0).sum().clamp(min=1)
    return dict(
        loss_heatmap=0.25 * (heat / corners).mean(),
        loss_offset=(offset / corners).mean(),
        loss_sem=0.1 * (inside + outside),
    )


def _focal_terms(logits: Tensor) -> tuple[Tensor, Tensor]:
    """The focal loss of each logit if it is a positive, and if it is a negative."""
    score = logits.sigmoid()
    return -((1 - score) ** 2) * F.logsigmoid(logits), -(score**2) * F.logsigmoid(-logits)
