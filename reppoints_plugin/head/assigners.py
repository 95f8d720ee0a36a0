"""Assigners decide which object, if any, each cell of a batch learns.

To add one, write a dataclass like those below, and list it in `ASSIGNERS`. Its fields are its
arguments in a config.
"""

import math
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional as F

from .batching import blocks, group_argmax, may_count, take
from .boxes import box_centres, box_sizes, centre_offsets, contains, iou
from .point_sets import Grid
from .targets import Targets

NEGATIVE, IGNORED = -1, -2


class Assigner(Protocol):
    """Works on the whole batch, a block of objects at a time, and reads no value on the host."""

    def __call__(self, grid: Grid, priors: Tensor, logits: Tensor, targets: Targets) -> Tensor:
        """Give `assigned_gt` (B, N): an object's index in its image, `NEGATIVE` or `IGNORED`.

        `priors` (B, N, 4) has a box for each cell. Those of cells past an image's own size, like
        the boxes of padded objects, are all zero. `logits` (B, N, C) are the cells' classes so far.
        In an oriented run, all boxes are 8 wide.
        """

    def max_positives(self, grid: Grid) -> int | None:
        """The most cells that one object can get, or None if there is no limit."""


def _resolve_conflicts(cells: Tensor, scores: Tensor, count: int) -> Tensor:
    """Each object scores k cells (B, G, k). Give each cell to its best, and on a tie the first."""
    best = group_argmax(cells.flatten(1), scores.flatten(1), count)
    return torch.where(best >= 0, best // cells.shape[2], NEGATIVE)


def _nearest(distance: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The least distances (B, g, count) and their cells. Cells past an image's size are at inf."""
    least, inds = distance.topk(count, largest=False)
    padded = distance[..., -1:].isinf()
    if may_count(padded) and padded.any():
        # On a CPU, which of two equal cells `topk` takes depends on the length of the row, and
        # mmdet's rows hold an image's own cells alone. The few tied rows are redone in that form.
        tied = padded & ((distance <= least[..., -1:]).sum(dim=2, keepdim=True) > count)
        for image, gt, _ in (tied & least[..., -1:].isfinite()).nonzero().tolist():
            (own,) = distance[image, gt].isfinite().nonzero(as_tuple=True)
            inds[image, gt] = own[distance[image, gt, own].topk(count, largest=False).indices]
    return least, inds


@dataclass(frozen=True)
class PointAssigner:
    """Each object takes the `pos_num` cells nearest its centre, on the level that suits its size.

    That level's stride is the object's size over `scale`, rounded down to a power of two.
    """

    scale: float = 4
    pos_num: int = 3

    def max_positives(self, grid: Grid) -> int:
        return self.pos_num

    def __call__(self, grid: Grid, priors: Tensor, logits: Tensor, targets: Targets) -> Tensor:
        sizes = box_sizes(targets.boxes).clamp(min=1e-6)
        octave = (sizes / self.scale).log2().mean(dim=-1).trunc()
        gt_level = torch.zeros_like(targets.labels)
        for number, stride in enumerate(grid.strides[1:], start=1):
            gt_level = torch.where(octave >= int(math.log2(stride)), number, gt_level)

        def distances(block: slice, x: Tensor, y: Tensor) -> Tensor:
            """From a block of objects to the cells of a level (B, g, n), in object sizes."""
            across, down = centre_offsets(targets.boxes[:, block, None, None], x, y)
            width, height = sizes[:, block, None, None].unbind(-1)
            right, bottom = targets.pad_sizes[:, None, None, None].unbind(-1)
            across = (across / width).square_().masked_fill_(x >= right, math.inf)
            down = (down / height).square_().masked_fill_(y >= bottom, math.inf)
            return (down + across).flatten(2).sqrt_()

        cells, scores = [], []
        for number, (level, shape) in enumerate(zip(grid.levels, grid.shapes, strict=True)):
            positions, count = grid.centres[level].view(*shape, 2), shape[0] * shape[1]
            nearest = []
            for block in blocks(targets.boxes, count):
                distance = distances(block, positions[:1, :, 0], positions[:, :1, 1])
                nearest.append(_nearest(distance, min(self.pos_num, count)))
            cells.append(torch.cat([inds for _, inds in nearest], dim=1) + level.start)
            distance = torch.cat([least for least, _ in nearest], dim=1)
            on_level = targets.valid & (gt_level == number)
            scores.append(torch.where(on_level[..., None], -distance, -math.inf))
        return _resolve_conflicts(torch.cat(cells, 2), torch.cat(scores, 2), len(grid.centres))


@dataclass(frozen=True)
class MaxIoUAssigner:
    """A cell learns the object that its box overlaps most; each object also takes its best cells.

    Zero overlap is never a match, whatever the thresholds.
    """

    pos_iou_thr: float
    neg_iou_thr: float | tuple[float, float]
    min_pos_iou: float = 0.0
    gt_max_assign_all: bool = True
    match_low_quality: bool = True

    def max_positives(self, grid: Grid) -> None:
        return None

    def __call__(self, grid: Grid, priors: Tensor, logits: Tensor, targets: Targets) -> Tensor:
        priors = priors.movedim(-1, 0).contiguous().movedim(0, -1)  # spares `iou` a copy a block
        max_iou = priors.new_zeros(priors.shape[:2])
        best_gt = torch.zeros_like(max_iou, dtype=torch.long)
        forced_gt = torch.full_like(max_iou, NEGATIVE, dtype=torch.int)
        gt_inds = torch.arange(targets.boxes.shape[1], device=priors.device, dtype=torch.int)
        for block in blocks(targets.boxes, len(grid.centres)):
            overlaps = iou(targets.boxes[:, block, None], priors[:, None])  # (B, g, N)
            values, inds = overlaps.max(dim=1)
            best_gt = torch.where(values > max_iou, inds + block.start, best_gt)
            max_iou = torch.maximum(max_iou, values)
            if not self.match_low_quality:
                continue
            # Where objects share a best cell, the last one has it.
            peak = overlaps.amax(dim=2)
            takers = torch.where((peak >= self.min_pos_iou) & (peak > 0), gt_inds[block], NEGATIVE)
            if self.gt_max_assign_all:
                forced = torch.where(overlaps == peak[..., None], takers[..., None], NEGATIVE)
                forced_gt = forced_gt.maximum(forced.amax(dim=1))
            else:
                forced_gt = forced_gt.scatter_reduce(1, overlaps.argmax(dim=2), takers, "amax")

        limits = self.neg_iou_thr
        low, high = limits if isinstance(limits, (tuple, list)) else (0, limits)
        rest = torch.where((max_iou >= low) & (max_iou < high), NEGATIVE, IGNORED)
        assigned_gt = torch.where((max_iou >= self.pos_iou_thr) & (max_iou > 0), best_gt, rest)
        return torch.where(forced_gt >= 0, forced_gt, assigned_gt)


@dataclass(frozen=True)
class ATSSAssigner:
    """Adaptive training sample selection (Zhang et al., 2020).

    Of the `topk` boxes a level that are centred nearest an object, those that lie inside it and
    overlap it by a deviation more than their mean are positive.
    """

    topk: int = 9

    def max_positives(self, grid: Grid) -> int:
        return self.topk * len(grid.strides)

    def __call__(self, grid: Grid, priors: Tensor, logits: Tensor, targets: Targets) -> Tensor:
        own_cells, centres = grid.within(targets.pad_sizes), box_centres(priors)
        x, y = (torch.where(own_cells, axis, math.inf)[:, None] for axis in centres.unbind(-1))
        gt_x, gt_y = box_centres(targets.boxes)[:, :, None].unbind(-1)
        nearest = []
        for block in blocks(targets.boxes, len(grid.centres)):
            distance = ((x - gt_x[:, block]).square_() + (y - gt_y[:, block]).square_()).sqrt_()
            per_level = []
            for level in grid.levels:
                count = min(self.topk, level.stop - level.start)
                per_level.append(distance[..., level].topk(count, largest=False)[1] + level.start)
            nearest.append(torch.cat(per_level, dim=2))
        cells = torch.cat(nearest, dim=1)  # (B, G, k)

        # A small image may have fewer than `topk` cells on a level. The others do not count.
        counted, gt_boxes = take(own_cells, cells), targets.boxes[:, :, None]
        overlaps = iou(gt_boxes, take(priors, cells))
        total = counted.sum(dim=2, keepdim=True)
        mean = overlaps.sum(dim=2, keepdim=True) / total
        spread = torch.where(counted, overlaps - mean, 0).square().sum(dim=2, keepdim=True)
        positive = counted & (overlaps >= mean + (spread / (total - 1)).sqrt())
        positive = positive & contains(gt_boxes, take(centres, cells))
        scores = torch.where(positive, overlaps, -math.inf)
        return _resolve_conflicts(cells, scores, len(grid.centres))


@dataclass(frozen=True)
class TaskAlignedAssigner:
    """An object takes its `topk` boxes by score^alpha * IoU^beta (Feng et al., 2021).

    Those centred outside it are left out. Once many point sets fit an object, their overlap alone
    would pick among them by chance, and the scores would have nothing to learn.
    """

    topk: int = 13
    alpha: float = 1
    beta: float = 6

    def max_positives(self, grid: Grid) -> int:
        return self.topk

    def __call__(self, grid: Grid, priors: Tensor, logits: Tensor, targets: Targets) -> Tensor:
        count, best = len(grid.centres), []
        for block in blocks(targets.boxes, count):
            # As logarithms, which do not vanish for a faint score or a poor box.
            scores = F.logsigmoid(take(logits.mT, targets.labels[:, block]))  # (B, g, N)
            overlaps = iou(targets.boxes[:, block, None], priors[:, None]).log_()
            aligned = self.alpha * scores + self.beta * overlaps
            best.append(aligned.topk(min(self.topk, count)).indices)
        cells = torch.cat(best, dim=1)  # (B, G, k)
        boxes, gt_boxes = take(priors, cells), targets.boxes[:, :, None]
        overlaps = iou(gt_boxes, boxes)
        positive = contains(gt_boxes, box_centres(boxes)) & (overlaps > 0)
        return _resolve_conflicts(cells, torch.where(positive, overlaps, -math.inf), count)


ASSIGNERS: dict[str, type[Assigner]] = {
    assigner.__name__: assigner
    for assigner in (PointAssigner, MaxIoUAssigner, ATSSAssigner, TaskAlignedAssigner)
}
