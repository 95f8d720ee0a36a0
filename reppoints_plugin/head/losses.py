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
from .converters import harmonics
from .oriented import box_sizes, in_box_frame, paired_iou


def box_loss(
    loss: Any, points: Tensor, pred: Tensor, target: Tensor, weight: Tensor, avg_factor: Tensor
) -> Tensor:
    """Score point sets (M, K, 2) and their boxes `pred`, each with a weight (M,)."""
    if isinstance(loss, OrientedLoss):
        each = loss(points, pred, target)
    elif _is(loss, GIoULoss):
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


@MODELS.register_module()
class OrientedLoss(nn.Module):
    """The loss of oriented boxes. It needs no angle, so it has no jump at which angles wrap around.

    Args:
        gaussian: The weight of the Hellinger distance between the Gaussians of the points and of
            the label (Llerena et al., 2021). It has a gradient where the boxes do not overlap.
        square: The weight of the term that gives squarish boxes their angle.
        iou: The weight of one minus the boxes' exact IoU.
    """

    def __init__(
        self, loss_weight: float = 1.0, gaussian: float = 0.5, square: float = 0.2, iou: float = 0.5
    ) -> None:
        super().__init__()
        self.loss_weight, self.gaussian, self.square, self.iou = loss_weight, gaussian, square, iou

    def forward(self, points: Tensor, boxes: Tensor, target: Tensor) -> Tensor:
        """Give the loss (M,) of point sets (M, K, 2), whose boxes (M, 8) should be `target`."""
        x, y = in_box_frame(target, *points.unbind(-1))
        sides = box_sizes(target).clamp(min=1e-6)
        squareness = (sides.amin(dim=-1) / sides.amax(dim=-1)).square()
        return self.loss_weight * (
            self.gaussian * _hellinger_distance(x, y)
            + self.square * squareness * _fourth_cumulant_error(x, y)
            + self.iou * (1 - paired_iou(boxes, target))
        )


def _hellinger_distance(x: Tensor, y: Tensor) -> Tensor:
    """Between the Gaussians of points (M, K) and of the square from -1 to 1."""
    mean_x, mean_y = x.mean(dim=-1), y.mean(dim=-1)
    x, y = x - mean_x[:, None], y - mean_y[:, None]
    # Covariances, in units in which a 3 x 3 grid on the square has the identity.
    xx, yy, xy = (1.5 * product.mean(dim=-1) for product in (x * x, y * y, x * y))
    own = (xx * yy - xy * xy).clamp(min=0) + 1e-6  # determinants: of the points, and of the sum
    joint = own + xx + yy + 1
    apart = (yy + 1) * mean_x.square() + (xx + 1) * mean_y.square() - 2 * xy * mean_x * mean_y
    bhattacharyya = 0.75 * apart / joint + (joint / (4 * own.sqrt())).log() / 2
    return (1 - (-bhattacharyya.clamp(min=0)).exp() + 1e-6).sqrt()


def _fourth_cumulant_error(x: Tensor, y: Tensor) -> Tensor:
    """A square's Gaussian has no angle, but its fourth cumulant has. A grid on it has -0.75."""
    x, y = x - x.mean(dim=-1, keepdim=True), y - y.mean(dim=-1, keepdim=True)
    spread = ((x * x + y * y).mean(dim=-1, keepdim=True) + 1e-3).sqrt()
    second, fourth = harmonics(x / spread, y / spread)
    real, imaginary = (fourth - 3 * second).unbind(-1)
    return ((real + 0.75).square() + imaginary.square() + 1e-4).sqrt()
