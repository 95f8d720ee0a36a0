"""From predictions and labels to losses."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..errors import UserError
from .assigners import IGNORED
from .batching import select
from .boxes import iou, of_same_kind
from .losses import box_loss, class_loss
from .point_sets import FirstPass
from .stages import Stage
from .targets import Targets
from .verification.losses import verification_losses


class SparseClasses(NamedTuple):
    """What training the class layer of a sparse head takes."""

    cells: Tensor  # (B, M), those that prediction would choose
    classify: Callable[[FirstPass, Tensor], Tensor]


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
            raise UserError(f"train_cfg needs the keys init and refine, not {sorted(train_cfg)}.")
        self.init_stage = Stage("init", train_cfg["init"])
        self.refine_stage = Stage("refine", train_cfg["refine"])
        self.loss_cls, self.loss_init, self.loss_refine = loss_cls, loss_init, loss_refine
        self.num_classes = num_classes
        self.base_scale = base_scale

    def forward(
        self,
        first: FirstPass,
        targets: Targets,
        refine: Callable[[FirstPass, Tensor], Tensor],
        to_boxes: Callable[[Tensor], Tensor],
        sparse: SparseClasses | None = None,
    ) -> dict[str, Tensor]:
        """Give one scalar for each loss."""
        grid, logits = first.grid, first.logits
        unit = self.base_scale * grid.cell_strides[:, None]

        # Before any point has moved, a cell stands for a square around it.
        squares = torch.cat([grid.centres - unit / 2, grid.centres + unit / 2], dim=1)
        squares = of_same_kind(targets.boxes, squares).expand(len(logits), -1, -1)
        assigned_gt = self.init_stage(grid, squares, logits, targets)
        pos = _Positives.of(assigned_gt, targets, self.init_stage.max_positives(grid, targets))
        initial = first.initial.flatten(0, 1).index_select(0, pos.inds)
        loss_init = pos.box_loss(self.loss_init, *pos.convert(initial, to_boxes), unit)

        with torch.no_grad():
            assigned_gt = self.refine_stage(grid, to_boxes(first.initial), logits, targets)
        pos = _Positives.of(assigned_gt, targets, self.refine_stage.max_positives(grid, targets))
        points, boxes = pos.convert(refine(first, pos.inds), to_boxes)

        positive = assigned_gt >= 0
        labels = targets.labels.gather(1, assigned_gt.clamp(min=0))
        labels = torch.where(positive, labels, self.num_classes).flatten()
        weight = (assigned_gt != IGNORED).to(logits.dtype)
        if self.refine_stage.pos_weight > 0:
            weight = weight.masked_fill(positive, self.refine_stage.pos_weight)
        overlap = iou(boxes, pos.gt_boxes).to(logits.dtype)
        quality = overlap.new_zeros(len(labels)).scatter(0, pos.inds, overlap.where(pos.mask, 0))
        per_cell = logits.flatten(0, 1), labels, quality, weight.flatten()
        losses = dict(
            loss_cls=class_loss(self.loss_cls, *per_cell, pos.avg_factor),
            loss_pts_init=loss_init,
            loss_pts_refine=pos.box_loss(self.loss_refine, points, boxes, unit),
        )
        if sparse is not None:
            chosen = positive.scatter(1, sparse.cells, True).flatten()
            inds = select(chosen, sparse.cells.numel() + len(pos.inds))
            at_chosen = labels[inds], quality[inds], (weight.flatten() * chosen)[inds]
            logits = sparse.classify(first, inds)
            losses["loss_rank"] = losses["loss_cls"]
            losses["loss_cls"] = class_loss(self.loss_cls, logits, *at_chosen, pos.avg_factor)
        if first.evidence is not None:
            losses.update(verification_losses(first.evidence, grid, targets))
        return losses


class _Positives(NamedTuple):
    """M cells of a batch, among which are all its positives."""

    inds: Tensor  # (M,), each image · N + cell
    mask: Tensor  # (M,), true for the positives
    gt_boxes: Tensor  # (M, 4) or (M, 8)
    avg_factor: Tensor  # the number of positives, with every image counting for at least one

    @classmethod
    def of(cls, assigned_gt: Tensor, targets: Targets, bound: int | None) -> "_Positives":
        positive = assigned_gt >= 0
        inds = select(positive.flatten(), bound)
        mask, gt_inds = positive.flatten()[inds], assigned_gt.flatten()[inds].clamp(min=0)
        gt_boxes = targets.boxes[inds // positive.shape[1], gt_inds]
        # The other cells get a box on which any loss is finite, as zero times NaN is NaN.
        filler = torch.arange(4, device=inds.device, dtype=gt_boxes.dtype)
        gt_boxes = torch.where(mask[:, None], gt_boxes, of_same_kind(gt_boxes, filler))
        return cls(inds, mask, gt_boxes, positive.sum(dim=1).clamp(min=1).sum())

    def convert(
        self, points: Tensor, to_boxes: Callable[[Tensor], Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Give these cells' points (M, K, 2) and boxes. Only positives pass a gradient back."""
        points = torch.where(self.mask[:, None, None], points, 0)
        return points, torch.where(self.mask[:, None], to_boxes(points), self.gt_boxes)

    def box_loss(self, loss: nn.Module, points: Tensor, boxes: Tensor, unit: Tensor) -> Tensor:
        """Score their points and boxes, measured in each cell's `unit` (N, 1)."""
        scale, weight = unit[self.inds % len(unit)], self.mask.to(boxes.dtype)
        scaled = points / scale[:, None], boxes / scale, self.gt_boxes / scale
        return box_loss(loss, *scaled, weight, self.avg_factor)
