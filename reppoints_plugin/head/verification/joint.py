"""Joint inference: move each box's corners to the corners that verification found nearby."""

import torch
from torch import Tensor

from ..point_sets import Evidence, Grid


def snap_corners(
    points: Tensor, cells: Tensor, evidence: Evidence, image: int, grid: Grid, size: Tensor
) -> Tensor:
    """Replace points 0 and 1 of the point sets (M, K, 2) that `cells` (M,) predicted.

    Boxes of the finest level stay. The next two levels use the finest level's corner maps, and
    coarser ones the second level's. `size` is the image's (width, height).
    """
    corners = points[:, :2].clamp(min=0).minimum(size)
    result = points[:, :2]
    kind = torch.arange(2, device=points.device)
    for source, first_user in ((0, 1), (1, 3)):
        if first_user >= len(grid.strides):
            break
        (height, width), stride = grid.sizes[source], grid.strides[source]
        column, line = (corners / stride).long().unbind(-1)
        window = torch.stack(
            [
                grid.levels[source].start + i * width + j
                for i in _pair(line, height)
                for j in _pair(column, width)
            ],
            dim=-1,
        )  # (M, 2, 4)
        best = evidence.corner_logits[image][window, kind[:, None]].argmax(dim=-1, keepdim=True)
        cell = window.gather(-1, best)[..., 0]
        snapped = grid.centres[cell] + stride * evidence.corner_offsets[image][cell, kind]
        uses = grid.cell_strides[cells] >= grid.strides[first_user]
        result = torch.where(uses[:, None, None], snapped, result)
    return torch.cat([result, points[:, 2:]], dim=1)


def _pair(index: Tensor, length: int) -> tuple[Tensor, Tensor]:
    """Two neighbouring cells from `index` on, within a map; the same one twice if it has one."""
    second = (index + 1).minimum(index * 0 + length - 1).clamp(min=0)
    return (second - 1).clamp(min=0), second
