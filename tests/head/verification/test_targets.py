import math

import pytest
import torch
from helpers import random_boxes
from mmdet.models.utils import gaussian_radius
from oracle import targets_of

from reppoints_plugin.head.point_sets import Grid
from reppoints_plugin.head.verification.targets import (
    corner_radius,
    corner_targets,
    foreground_weights,
)

# 16 x 20 cells of stride 8, then 8 x 10 of stride 16.
GRID = Grid.of([torch.zeros(1, 1, 16, 20), torch.zeros(1, 1, 8, 10)], (8, 16))


def corners_of(boxes):
    found = corner_targets(GRID, targets_of(boxes, shape=(128, 160)))
    return found._make(field[0] for field in found)


def test_the_radius_is_cornernets():
    radii = corner_radius(torch.tensor([[0.0, 0, 100, 100], [5, 5, 45, 205], [3, 3, 3, 3]]))
    assert radii.tolist() == pytest.approx([8.17, gaussian_radius((200, 40), 0.7), 0], abs=0.01)


def test_corner_targets_of_one_box():
    targets = corners_of(torch.tensor([[18.0, 7, 118, 107]]))
    top_left, bottom_right = targets.positive.unbind(dim=1)
    assert GRID.centres[top_left].tolist() == [[16, 8], [16, 0]]
    assert GRID.centres[bottom_right].tolist() == [[120, 104], [112, 112]]
    assert targets.offsets[top_left, 0].tolist() == [[2 / 8, -1 / 8], [2 / 16, 7 / 16]]
    assert targets.offsets[bottom_right, 1].tolist() == [[-2 / 8, 3 / 8], [6 / 16, -5 / 16]]
    # The radius is 8.167. The cell at (24, 8) is sqrt(37) from the corner, and (8, 8) is 10 away.
    heat = targets.heat[: 16 * 20, 0].view(16, 20)
    sigma = (2 * 8.167 + 1) / 6
    assert heat[1, 1:4].tolist() == pytest.approx([0, 1, math.exp(-37 / 2 / sigma**2)], abs=1e-4)


def test_of_corners_in_one_cell_the_last_gives_the_offset():
    targets = corners_of(torch.tensor([[17.0, 9, 60, 60], [14, 6, 90, 90]]))
    assert targets.offsets[1 * 20 + 2, 0].tolist() == [-0.25, -0.25]


def test_a_corner_past_the_last_cell_goes_to_that_cell():
    targets = corners_of(torch.tensor([[0.0, 0, 160, 128]]))
    assert targets.offsets[targets.positive[:, 1], 1].tolist() == [[1, 1], [1, 1]]


def test_foreground_gives_a_cell_to_the_smallest_box_of_each_class():
    boxes = torch.tensor([[16.0, 8, 24, 12], [8, 0, 40, 20], [8, 0, 18, 10]])
    (weights,) = foreground_weights(GRID, targets_of(boxes, [1, 1, 0], (128, 160)), classes=2)
    fine, coarse = weights[:320].view(16, 20, 2), weights[320:].view(8, 10, 2)
    small, large = 1 / 32, 1 / 640
    assert fine[1, :7, 1].tolist() == pytest.approx([0, large, small, small, large, large, 0])
    assert fine[:4, 1, 1].tolist() == pytest.approx([large, large, large, 0])
    assert fine[..., 0].nonzero().tolist() == [[0, 1], [0, 2], [1, 1], [1, 2]]
    assert torch.equal(coarse, fine[::2, ::2])


def test_coarser_foreground_is_a_nearest_resize_of_the_finest():
    grid = Grid.of([torch.zeros(1, 1, 20, 28), torch.zeros(1, 1, 3, 4)], (8, 64))
    (weights,) = foreground_weights(grid, targets_of(random_boxes(9, 0)), classes=1)
    expected = torch.nn.functional.interpolate(weights[:560].view(1, 1, 20, 28), (3, 4))
    assert torch.equal(weights[560:].flatten(), expected.flatten())
