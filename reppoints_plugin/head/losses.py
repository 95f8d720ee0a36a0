"""A box loss for point sets, which start as a dot and may turn inside out."""

import torch
from mmdet.models.losses import weight_reduce_loss
from torch import Tensor, nn

from ..registry import MODELS


def safe_giou_loss(predicted: Tensor, target: Tensor) -> Tensor:
    """The GIoU loss (M,) of boxes (M, 4), with 1 added to every width and height.

    The added 1 gives a gradient to a box of no size. An inverted box counts as empty: mmdet's
    loss takes its area as positive, falls without bound, and training diverges.
    """

    def area(low: Tensor, high: Tensor) -> Tensor:
        return (high - low + 1).clamp(min=0).prod(dim=-1)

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
