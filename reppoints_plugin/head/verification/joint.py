"""Joint inference: move each box's corners to the corners that verification found nearby."""

import torch
from torch import Tensor

from ..point_sets import Evidence, Grid


def snap_corners(
    points: Tensor, cells: Tensor, evidence: Evidence, grid: Grid, sizes: Tensor
) -> Tensor:
    """Replace points 0 and 1 of the point sets (B, M, K, 2) that `cells` (B, M) predicted.

    Boxes of the finest level stay. The next two levels use the finest level's corner maps, and
    coarser ones the second level's. `sizes` (B, 2) are the images' (width, height).
    """
    result = points[:, :, :2]
    corners = result.clamp(min=0).minimum(sizes[:, None, None])
    for source, first_user in ((0, 1), (1, 3)):
        if first_user >= len(grid.strides):
            break
        start, stride = grid.levels[source].start, grid.strides[source]
        # A window of two by two cells within the map; where that has one, the same one twice.
        last = ((corners / stride).long() + 1).minimum(grid.level_sizes[start] - 1).clamp(min=0)
        first, width = (last - 1).clamp(min=0), grid.shapes[source][1]
        steps = [y[..., 1] * width + x[..., 0] for y in (first, last) for x in (first, last)]
        window = start + torch.stack(steps)  # (4, B, M, 2)
        logits = torch.stack([evidence.corner_logits.gather(1, inds) for inds in window.unbind()])
        best = window.gather(0, logits.argmax(dim=0, keepdim=True))[0]
        offsets = evidence.corner_offsets.gather(1, torch.stack([best, best], dim=-1))
        uses = grid.cell_strides[cells] >= grid.strides[first_user]
        result = torch.where(uses[..., None, None], grid.centres[best] + stride * offsets, result)
    return torch.cat([result, points[:, :, 2:]], dim=2)
