"""Losses over a fixed number of rows, of which a weight picks those that count.

mmdet's own look for positives or for a weight above zero, and so wait for the device. Those that
the shipped configs use are computed here without that. Any other is called as mmdet would call it.
"""

from typing import Any

import torch
from mmdet.models.losses import (
    FocalLoss,
    GIoULoss,
    L1Loss,
    QualityFocalLoss,
    SmoothL1Loss,
    weight_reduce_loss,
)
from torch import Tensor, nn
from torch.nn import functional as F

from ..registry import MODELS
from .boxes import giou


def box_loss(loss: Any, pred: Tensor, target: Tensor, weight: Tensor, avg_factor: Tensor) -> Tensor:
    """Score boxes (M, 4), each with a weight (M,)."""
    if _is(loss, GIoULoss):
        each = loss.loss_weight * (1 - giou(pred, target, loss.eps))
    elif _is(loss, L1Loss) or _is(loss, SmoothL1Loss):
        each = loss(pred, target, reduction_override="none").sum(dim=1)
    else:
        return loss(pred, target, weight[:, None].expand_as(pred), avg_factor=avg_factor)
    return weight_reduce_loss(each, weight, avg_factor=avg_factor)


def class_loss(
    loss: Any, logits: Tensor, labels: Tensor, quality: Tensor, weight: Tensor, avg_factor: Tensor
) -> Tensor:
    """Score logits (M, C) against labels (M,), where C is background, and their boxes' IoU."""
    target: Any = (labels, quality) if isinstance(loss, QualityFocalLoss) else labels
    if _is(loss, FocalLoss) or _is(loss, QualityFocalLoss):
        one_hot = labels[:, None] == torch.arange(logits.shape[1], device=logits.device)
        if _is(loss, FocalLoss):
            return loss(logits, one_hot, weight, avg_factor=avg_factor)
        target = torch.where(one_hot, quality[:, None], 0)
        entropy = F.binary_cross_entropy_with_logits(logits, target, reduction="none")
        each = (entropy * (target - logits.sigmoid()).abs().pow(loss.beta)).sum(dim=1)
        return loss.loss_weight * weight_reduce_loss(each, weight, avg_factor=avg_factor)
    return loss(logits, target, weight, avg_factor=avg_factor)


def _is(loss: Any, kind: type) -> bool:
    """Whether `loss` is that very class, in its usual form."""
    usual = getattr(loss, "reduction", None) == "mean" and not getattr(loss, "activated", False)
    return usual and type(loss) is kind


def safe_giou_loss(predicted: Tensor, target: Tensor) -> Tensor:
    """The GIoU loss (M,) of boxes (M, 4), with 1 added to every width and height.

    The added 1 gives a gradient to a box of no size. An inverted box counts as empty: mmdet's
    loss takes its area as positive, falls without bound, and training diverges.
    """

    def area(low: Tensor, high: Tensor) -> Tensor:
        width, height = (high - low + 1).clamp(min=0).unbind(dim=-1)
        return width * height

    (low, high), (goal_low, goal_high) = predicted.split(2, dim=-1), target.split(2, dim=-1)
    shared = area(torch.maximum(low, goal_low), torch.minimum(high, goal_high))
    union = area(low, high) + area(goal_low, goal_high) - shared + 1e-6
    hull = area(torch.minimum(low, goal_low), torch.maximum(high, goal_high)) + 1e-6
    return 1 - shared / union + (hull - union) / hull


@MODELS.register_module()
class SafeGIoULoss(nn.Module):
    """`safe_giou_loss` with the interface of mmdet's losses."""

    def __init__(self, loss_weight: float = 1.0) -> None:
        super().__init__()
        self.loss_weight = loss_weight

    def forward(
        self,
        pred: Tensor,
        target: Tensor,
        weight: Tensor | None = None,
        avg_factor: Tensor | None = None,
    ) -> Tensor:
        """Sum the losses, each times its row of `weight` (M, 4), and divide by `avg_factor`."""
        weight = None if weight is None else weight.mean(dim=-1)
        loss = safe_giou_loss(pred, target)
        return self.loss_weight * weight_reduce_loss(loss, weight, avg_factor=avg_factor)
