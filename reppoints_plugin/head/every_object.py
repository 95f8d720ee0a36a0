"""Cells for the objects that an assigner left with none.

An object goes without when it is smaller than a cell, or loses its cells to a neighbour. Such
objects are matched to cells in a fixed number of rounds, so that no step waits for the device.
"""

import torch
from torch import Tensor

from .batching import blocks, group_argmax, may_count, select, take
from .boxes import box_sizes, centre_offsets, iou
from .point_sets import Grid
from .targets import Targets

_SHORTLIST = 48  # cells that an object chooses from
_ATTEMPTS = 4  # times that it may choose, while it loses its choice to another


def serve_every_object(
    assigned_gt: Tensor, grid: Grid, priors: Tensor, targets: Targets, share: int = 1
) -> Tensor:
    """Give `share` cells to each object that has none, and leave every other object its best."""
    positive, gt_of_cell = assigned_gt >= 0, assigned_gt.clamp(min=0)
    cell_counts = torch.zeros_like(targets.labels).scatter_add(1, gt_of_cell, positive.long())
    unserved = targets.valid & (cell_counts == 0)
    if may_count(unserved) and not unserved.any():
        return assigned_gt

    fit = -match_cost(take(targets.boxes, gt_of_cell), grid, priors)
    best_cell = group_argmax(gt_of_cell, fit.masked_fill(~positive, -torch.inf), unserved.shape[1])
    cell_inds = torch.arange(len(grid.centres), device=priors.device)
    reserved = positive & (best_cell.gather(1, gt_of_cell) == cell_inds)
    free = grid.within(targets.pad_sizes) & ~reserved

    gt_inds = select(unserved)  # (B, U)
    boxes, count = take(targets.boxes, gt_inds), min(_SHORTLIST, len(cell_inds))
    shortlists = [
        match_cost(boxes[:, block, None], grid, priors[:, None])
        .masked_fill_(~free[:, None], torch.inf)
        .topk(count, largest=False)
        for block in blocks(boxes, len(cell_inds))
    ]
    costs = torch.cat([part.values for part in shortlists], dim=1)
    cells = torch.cat([part.indices for part in shortlists], dim=1)
    taken_by = _match(costs, cells, unserved.gather(1, gt_inds), free, share)
    return torch.where(taken_by >= 0, gt_inds.gather(1, taken_by.clamp(min=0)), assigned_gt)


def match_cost(boxes: Tensor, grid: Grid, priors: Tensor) -> Tensor:
    """How badly each cell (..., N) suits a box: off centre, on the wrong level, not overlapping."""
    width, height = box_sizes(boxes).clamp(min=grid.strides[0]).unbind(-1)
    across, down = centre_offsets(boxes, *grid.centres.unbind(-1))
    distance = torch.hypot(across / width, down / height)
    octaves = ((width * height).sqrt().log2() - (4 * grid.cell_strides).log2()).abs_()
    return distance + octaves - iou(boxes, priors).nan_to_num_(0.0, 0.0, 0.0)


def _match(costs: Tensor, cells: Tensor, unserved: Tensor, free: Tensor, share: int) -> Tensor:
    """Give each cell (B, N) to one of the U objects, or -1, from their shortlists (B, U, S).

    A cell that several want goes to the one whose next choice is worse by the most. That is the
    matching of least cost, unless a loser's next choice is contested too.
    """
    taken_by = torch.full_like(free, -1, dtype=torch.long)
    objects = torch.arange(unserved.shape[1], device=free.device)
    for turn in range(share):  # so that none has a second cell before all have one
        waiting = unserved
        for _ in range(_ATTEMPTS):
            left = costs.masked_fill(take(taken_by, cells) >= 0, torch.inf)
            best, choices = left.topk(min(2, left.shape[2]), largest=False)
            wanted = cells.gather(2, choices)[..., 0]
            asking = waiting & (best[..., 0] < torch.inf)
            regret = torch.where(asking, best[..., -1] - best[..., 0], -torch.inf)
            winner = group_argmax(wanted, regret, free.shape[1])
            taken_by = taken_by.maximum(winner)
            waiting = waiting & (winner.gather(1, wanted) != objects)
            if may_count(waiting) and not waiting.any():
                break
        if turn == 0:
            taken_by = taken_by.maximum(_next_free(cells[..., 0], waiting, free & (taken_by < 0)))
    return taken_by


def _next_free(wanted: Tensor, waiting: Tensor, free: Tensor) -> Tensor:
    """Give each waiting object (B, U) the next free cell along the row from the one it wanted.

    This serves what is left of a pile of objects on one spot, however large, at once.
    """
    places = free.cumsum(dim=1)  # each free cell's place among the free ones, from 1
    start = torch.where(waiting, places.gather(1, wanted), free.shape[1] + 1)
    start, objects = start.sort(dim=1, stable=True)
    ahead, count = torch.arange(start.shape[1], device=free.device), waiting.sum(1, keepdim=True)
    # Each object stands at least one place after the one before it, and leaves room for the rest.
    head = (start - ahead).cummax(dim=1).values.minimum(places[:, -1:] - count + 1).clamp(min=1)
    served = (ahead < count) & (head + ahead <= places[:, -1:])
    cells = torch.searchsorted(places, head + ahead).clamp(max=free.shape[1] - 1)
    return torch.full_like(places, -1).scatter_reduce(1, cells, objects.where(served, -1), "amax")
