"""From predictions and labels to losses."""

from collections.abc import Mapping
from typing import Any

import torch
from mmdet.models.losses import QualityFocalLoss
from torch import Tensor, nn

from ..errors import UserError
from .assigners import IGNORED, iou
from .converters import Converter
from .point_sets import FirstPass, Objects
from .stages import Stage
from .verification.losses import verification_losses


class Criterion(nn.Module):
    """Assigns cells to objects twice, and scores the classes and both stages' boxes."""

    def __init__(
        self,
        train_cfg: Mapping[str, Any],
        loss_cls: nn.Module,
        loss_init: nn.Module,
        loss_refine: nn.Module,
        num_classes: int,
        base_scale: float,
    ) -> None:
        super().__init__()
        if set(train_cfg) != {"init", "refine"}:
            raise UserError(f"train_cfg has {sorted(train_cfg)}, but needs `init` and `refine`.")
        self.init_stage = Stage("init", train_cfg["init"])
        self.refine_stage = Stage("refine", train_cfg["refine"])
        self.loss_cls, self.loss_init, self.loss_refine = loss_cls, loss_init, loss_refine
        self.num_classes = num_classes
        self.base_scale = base_scale

    def forward(
        self, first: FirstPass, batch: list[Objects], to_boxes: Converter
    ) -> dict[str, Tensor]:
        """Give one scalar for each loss."""
        grid, logits = first.grid, first.logits
        images, cells = logits.shape[:2]
        boxes = torch.cat([objects.boxes for objects in batch])
        labels = torch.cat([objects.labels for objects in batch])
        unit = self.base_scale * grid.cell_strides[:, None]

        def box_loss(loss: nn.Module, predicted: Tensor, owners: Tensor, where: Tensor) -> Tensor:
            scale = unit[where % cells]
            target = boxes[owners.flatten()[where]] / scale
            weight = torch.ones_like(target)
            return loss(predicted / scale, target, weight, avg_factor=_divisor(owners))

        # Before any point has moved, a cell stands for a square around it.
        squares = torch.cat([grid.centres - unit / 2, grid.centres + unit / 2], dim=1)
        owners = self.init_stage(grid, squares.expand(images, -1, -1), batch)
        where = _positives(owners)
        initial = to_boxes(first.initial.flatten(0, 1)[where])
        loss_init = box_loss(self.loss_init, initial, owners, where)

        with torch.no_grad():
            owners = self.refine_stage(grid, to_boxes(first.initial), batch)
        where = _positives(owners)
        refined = to_boxes(first.refine(where))
        matched = owners.flatten()[where]
        losses = dict(
            loss_cls=self._class_loss(
                logits.flatten(0, 1), owners, where, labels[matched], iou(refined, boxes[matched])
            ),
            loss_pts_init=loss_init,
            loss_pts_refine=box_loss(self.loss_refine, refined, owners, where),
        )
        if first.evidence is not None:
            losses.update(verification_losses(first.evidence, grid, batch))
        return losses

    def _class_loss(
        self, logits: Tensor, owners: Tensor, where: Tensor, labels: Tensor, overlap: Tensor
    ) -> Tensor:
        """Score all cells, given the positives' positions, labels and IoU with their objects."""
        weight = (owners != IGNORED).flatten().to(logits.dtype)
        if self.refine_stage.pos_weight > 0:
            weight[where] = self.refine_stage.pos_weight
        target: Any = labels.new_full((len(logits),), self.num_classes).index_put((where,), labels)
        if isinstance(self.loss_cls, QualityFocalLoss):
            target = (target, torch.zeros_like(weight).index_put((where,), overlap))
        return self.loss_cls(logits, target, weight, avg_factor=_divisor(owners))


def _positives(owners: Tensor) -> Tensor:
    """The positive cells' flat positions. Their number is the one thing the host waits for."""
    return (owners >= 0).flatten().nonzero()[:, 0]


def _divisor(owners: Tensor) -> Tensor:
    """The number of positives, with every image counting for at least one."""
    return (owners >= 0).sum(dim=1).clamp(min=1).sum()
