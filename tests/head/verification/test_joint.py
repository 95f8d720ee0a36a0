import torch
from helpers import STRIDES, pyramid

from reppoints_plugin.head.point_sets import Evidence, Grid
from reppoints_plugin.head.verification.joint import snap_corners

GRID = Grid.of(pyramid(1), STRIDES)  # 20 x 28 cells, then 10 x 14, ...


def test_corners_move_to_the_best_of_four_cells_on_the_right_level():
    logits, offsets = torch.zeros(1, 751, 2), torch.zeros(1, 751, 2, 2)

    def mark(level, x, y, corner, score, offset):
        cell = GRID.levels[level].start + (y * GRID.shapes[level][1] + x) // STRIDES[level]
        logits[0, cell, corner], offsets[0, cell, corner] = score, torch.tensor(offset)

    # The corner (19, 43) looks at x = 16, 24 and y = 40, 48 at stride 8, and so not at (32, 40).
    mark(0, 24, 40, 0, 1.0, (0.25, -0.5))
    mark(0, 32, 40, 0, 9.0, (0.0, 0.0))
    mark(1, 16, 48, 0, 1.0, (0.5, 0.0))
    # The corner (300, 100) is clipped to x = 224, and looks at the last two columns.
    mark(0, 208, 104, 1, 1.0, (0.0, 0.5))
    mark(1, 208, 96, 1, 1.0, (0.25, 0.25))

    points = torch.tensor([[19.0, 43], [300, 100], [5, 6]]).expand(5, 3, 2)
    cells = torch.tensor([level.start for level in GRID.levels])
    evidence = Evidence(logits, offsets, torch.zeros(1, 751, 1))
    sizes = torch.tensor([[224.0, 160]])
    (snapped,) = snap_corners(points[None], cells[None], evidence, GRID, sizes)
    by_finest, by_second = [[26, 36], [208, 108], [5, 6]], [[24, 48], [212, 100], [5, 6]]
    assert snapped.tolist() == [points[0].tolist(), by_finest, by_finest, by_second, by_second]


def test_maps_of_one_cell_work():
    grid = Grid.of(pyramid(1, (8, 8)), STRIDES)
    evidence = Evidence(torch.zeros(1, 5, 2), torch.full((1, 5, 2, 2), 0.5), torch.zeros(1, 5, 1))
    (snapped,) = snap_corners(
        torch.ones(1, 2, 2, 2), torch.tensor([[1, 4]]), evidence, grid, torch.ones(1, 2)
    )
    assert snapped[:, 0].tolist() == [[4, 4], [8, 8]]
