"""Assigners decide which object, if any, each cell of one image learns.

They work on whole blocks of objects at once, and never wait for the device.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from .point_sets import Grid

NEGATIVE, IGNORED = -1, -2

# Object-cell pairs in one block. This bounds memory, and on a CPU keeps the work in cache.
_CPU_PAIRS, _GPU_PAIRS = 2**18, 2**24


class Scene(NamedTuple):
    """One image: its own N cells with a box each, and its G > 0 objects."""

    grid: Grid
    cell_boxes: Tensor  # (N, 4)
    boxes: Tensor  # (G, 4)

    def blocks(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the objects a block at a time, as their indices (g,) and boxes (g, 4)."""
        pairs = _CPU_PAIRS if self.boxes.is_cpu else _GPU_PAIRS
        size = max(pairs // len(self.cell_boxes), 1)
        index = torch.arange(len(self.boxes), device=self.boxes.device)
        return zip(index.split(size), self.boxes.split(size), strict=True)


class Assigner(Protocol):
    """Gives each cell (N,) its object's index, `NEGATIVE` or `IGNORED`."""

    def __call__(self, scene: Scene) -> Tensor: ...


class Claims(NamedTuple):
    """Bids of objects for cells, all of one shape. A bid of minus infinity is void."""

    objects: Tensor
    cells: Tensor
    bids: Tensor


def centres(boxes: Tensor) -> Tensor:
    """The centres (..., 2) of boxes (..., 4)."""
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def iou(first: Tensor, second: Tensor) -> Tensor:
    """The IoU of boxes (..., 4) that broadcast against each other, with no gradient.

    mmdet's function gives the same values, but interleaves x and y, which is several times slower.
    """
    a, b = (boxes.detach().movedim(-1, 0).contiguous() for boxes in (first, second))
    shared = torch.minimum(a[2], b[2]).sub_(torch.maximum(a[0], b[0])).clamp_(min=0)
    shared *= torch.minimum(a[3], b[3]).sub_(torch.maximum(a[1], b[1])).clamp_(min=0)
    union = ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1])).sub_(shared)
    return shared.div_(union.clamp_(min=1e-6))


def _settle(claims: list[Claims], scene: Scene) -> Tensor:
    """Give each cell to its highest bidder, and on a tie to the earliest object."""
    flat = ([part.flatten() for part in torch.broadcast_tensors(*claim)] for claim in claims)
    objects, cells, bids = (torch.cat(parts) for parts in zip(*flat, strict=True))
    count, nobody = len(scene.cell_boxes), len(scene.boxes)
    highest = bids.new_full((count,), -math.inf).scatter_reduce(0, cells, bids, "amax")
    winners = torch.where((bids == highest[cells]) & (bids > -math.inf), objects, nobody)
    owners = objects.new_full((count,), nobody).scatter_reduce(0, cells, winners, "amin")
    return torch.where(owners == nobody, NEGATIVE, owners)


def _inside(points: Tensor, boxes: Tensor) -> Tensor:
    """Whether points (..., 2) lie more than 0.01 pixels inside boxes (..., 4)."""
    x, y = points.unbind(-1)
    left, top, right, bottom = boxes.unbind(-1)
    return torch.minimum(x - left, right - x).minimum(torch.minimum(y - top, bottom - y)) > 0.01


@dataclass(frozen=True)
class PointAssigner:
    """Each object claims the `pos_num` cells nearest its centre, on the level that suits its size.

    That level's stride is the object's size over `scale`, rounded down to a power of two.
    """

    scale: float = 4
    pos_num: int = 3

    def __call__(self, scene: Scene) -> Tensor:
        grid, claims = scene.grid, []
        middle = centres(scene.boxes)
        size = (scene.boxes[:, 2:] - scene.boxes[:, :2]).clamp(min=1e-6)
        octave = (size / self.scale).log2().mean(dim=1).trunc()
        home = torch.zeros_like(octave, dtype=torch.long)
        for stride in grid.strides[1:]:
            home += octave >= int(math.log2(stride))

        objects = torch.arange(len(size), device=size.device)[:, None]
        for number, (level, shape) in enumerate(zip(grid.levels, grid.sizes, strict=True)):
            cells = grid.centres[level].view(*shape, 2)
            across = ((cells[0, :, 0] - middle[:, :1]) / size[:, :1]).square()
            down = ((cells[:, 0, 1] - middle[:, 1:]) / size[:, 1:]).square()
            step = max((_CPU_PAIRS if size.is_cpu else _GPU_PAIRS) // math.prod(shape), 1)
            for block in (slice(i, i + step) for i in range(0, len(size), step)):
                # `topk` over the whole level breaks ties between cells as mmdet's does.
                distance = (down[block, :, None] + across[block, None]).flatten(1).sqrt_()
                least, nearest = distance.topk(min(self.pos_num, math.prod(shape)), largest=False)
                bids = torch.where(home[block, None] == number, -least, -math.inf)
                claims.append(Claims(objects[block], nearest + level.start, bids))
        return _settle(claims, scene)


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

    def __call__(self, scene: Scene) -> Tensor:
        cell_boxes = scene.cell_boxes.T.contiguous().T  # spares `iou` a copy for every block
        best = cell_boxes.new_zeros(len(cell_boxes))
        owners = torch.zeros_like(best, dtype=torch.long)
        taken = torch.zeros_like(best)  # one more than the last object whose best cell this is
        for objects, boxes in scene.blocks():
            overlap = iou(boxes[:, None], cell_boxes[None])
            value, index = overlap.max(dim=0)
            owners = torch.where(value > best, objects[index], owners)
            best = torch.maximum(best, value)
            if self.match_low_quality:
                peak = overlap.amax(dim=1, keepdim=True)
                mark = (objects[:, None] + 1.0) * ((peak >= self.min_pos_iou) & (peak > 0))
                if self.gt_max_assign_all:
                    taken = taken.maximum(overlap.eq_(peak).mul_(mark).amax(dim=0))
                else:
                    taken = taken.scatter_reduce(0, overlap.argmax(dim=1), mark[:, 0], "amax")

        limits = self.neg_iou_thr
        low, high = limits if isinstance(limits, tuple | list) else (0, limits)
        rest = torch.where((best >= low) & (best < high), NEGATIVE, IGNORED)
        owners = torch.where((best >= self.pos_iou_thr) & (best > 0), owners, rest)
        return torch.where(taken > 0, taken.long() - 1, owners)


@dataclass(frozen=True)
class ATSSAssigner:
    """Adaptive training sample selection (Zhang et al., 2020).

    Of the `topk` boxes a level that are centred nearest an object, those that lie inside it and
    overlap it by a deviation more than their mean are positive.
    """

    topk: int = 9

    def __call__(self, scene: Scene) -> Tensor:
        middles, claims = centres(scene.cell_boxes), []
        x, y = middles.T.contiguous()
        for objects, boxes in scene.blocks():
            target = centres(boxes)
            distance = ((x - target[:, :1]).square_() + (y - target[:, 1:]).square_()).sqrt_()
            per_level = []
            for level in scene.grid.levels:
                count = min(self.topk, level.stop - level.start)
                per_level.append(distance[:, level].topk(count, largest=False)[1] + level.start)
            cells = torch.cat(per_level, dim=1)
            overlap = iou(boxes[:, None], scene.cell_boxes[cells])
            bar = overlap.mean(dim=1, keepdim=True) + overlap.std(dim=1, keepdim=True)
            chosen = (overlap >= bar) & _inside(middles[cells], boxes[:, None])
            claims.append(Claims(objects[:, None], cells, torch.where(chosen, overlap, -math.inf)))
        return _settle(claims, scene)


ASSIGNERS: dict[str, type[Assigner]] = {
    assigner.__name__: assigner for assigner in (PointAssigner, MaxIoUAssigner, ATSSAssigner)
}
