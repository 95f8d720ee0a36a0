"""The losses of the corner and foreground tasks, with their published weights."""

import torch
from torch import Tensor
from torch.nn import functional as F

from ..point_sets import Evidence, Grid
from ..targets import Targets
from .targets import corner_targets, foreground_weights


def verification_losses(evidence: Evidence, grid: Grid, targets: Targets) -> dict[str, Tensor]:
    """Give `loss_heatmap`, `loss_offset` and `loss_sem`."""
    goal, own_cells = corner_targets(grid, targets), grid.within(targets.pad_sizes)
    hit, miss = _focal_terms(evidence.corner_logits)
    heat = torch.where(goal.positive, hit, (1 - goal.heat) ** 4 * miss)
    heat = torch.where(own_cells[..., None], heat, 0).sum(dim=(0, 1))
    error = F.smooth_l1_loss(evidence.corner_offsets, goal.offsets, reduction="none", beta=1 / 9)
    offset = torch.where(goal.positive, error.sum(dim=-1), 0).sum(dim=(0, 1))
    corners = goal.positive.sum(dim=1).clamp(min=1).sum(dim=0)

    # For the foreground, an image's padding within the batch counts as background.
    in_batch = (grid.centres < grid.level_sizes * grid.cell_strides[:, None]).all(1, keepdim=True)
    weights = foreground_weights(grid, targets, evidence.foreground_logits.shape[-1])
    weights = torch.where(in_batch, weights, 0)
    hit, miss = _focal_terms(evidence.foreground_logits)
    inside = 0.25 * (weights * hit).sum() / weights.sum().clamp(min=1e-12)
    background = torch.where(in_batch & (weights == 0), miss, 0)
    outside = 0.75 * background.sum() / (weights > 0).sum().clamp(min=1)
    return dict(
        loss_heatmap=0.25 * (heat / corners).mean(),
        loss_offset=(offset / corners).mean(),
        loss_sem=0.1 * (inside + outside),
    )


def _focal_terms(logits: Tensor) -> tuple[Tensor, Tensor]:
    """The focal loss of each logit if it is a positive, and if it is a negative."""
    score = logits.sigmoid()
    return -((1 - score) ** 2) * F.logsigmoid(logits), -(score**2) * F.logsigmoid(-logits)
