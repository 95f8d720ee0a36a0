"""Oriented boxes in the head: geometry, converter, loss and assignment."""

import math

import numpy as np
import pytest
import shapely
import torch
import torchvision
from helpers import random_boxes, random_oriented_boxes, rotated, rotated_points
from oracle import fixed_shapes, targets_of

from reppoints_plugin.head import boxes as geometry
from reppoints_plugin.head import oriented
from reppoints_plugin.head.converters import oriented_boxes
from reppoints_plugin.head.losses import OrientedLoss
from reppoints_plugin.head.point_sets import Grid
from reppoints_plugin.head.stages import Stage

seeds = pytest.mark.parametrize("seed", range(3))
DIAMOND = torch.tensor([0.0, -2, 2, 0, 0, 2, -2, 0])


def polygons(boxes):
    return shapely.polygons(boxes.double().unflatten(-1, (4, 2)).numpy())


def grid_on(boxes):
    """A 3 x 3 grid (N, 9, 2) that spans each box."""
    corners, steps = boxes.view(-1, 4, 2), torch.tensor([0, 0.5, 1], dtype=boxes.dtype)
    return corners[:, :1] + torch.cartesian_prod(steps, steps) @ (corners[:, 1::2] - corners[:, :1])


def reordered(boxes):
    """The same boxes, from another corner and the other way round."""
    return boxes.view(-1, 4, 2)[:, [1, 0, 3, 2]].roll(2, dims=1).flatten(1)


def test_overlaps_worked_by_hand():
    right_half = torch.tensor([0.0, -3, 5, -3, 5, 3, 0, 3])  # it holds 4 of the diamond's 8
    assert geometry.iou(DIAMOND, right_half) == pytest.approx(4 / (8 + 30 - 4))
    assert geometry.iof(DIAMOND, right_half) == pytest.approx(0.5)
    assert geometry.hull(DIAMOND).tolist() == [-2, -2, 2, 2]
    assert geometry.contains(DIAMOND, torch.tensor([[1.5, 0], [1.5, 1]])).tolist() == [True, False]


@seeds
def test_iou_agrees_with_shapely_whatever_the_order_of_the_corners(seed):
    first = random_oriented_boxes(60, seed)
    touching = first + (first[:, 2:4] - first[:, :2]).repeat(1, 4)
    sliding = (first + touching) / 2  # these share two edges' lines with `first`
    second = torch.cat([random_oriented_boxes(60, seed + 10), first, touching, sliding])
    a, b = polygons(first)[:, None], polygons(second)
    shared = shapely.area(shapely.intersection(a, b, grid_size=1e-9))
    expected = shared / (shapely.area(a) + shapely.area(b) - shared)
    assert (expected > 0.1).sum() > 300
    for own in (first, reordered(first)):
        np.testing.assert_allclose(geometry.iou(own[:, None], second), expected, atol=1e-5)
        np.testing.assert_allclose(oriented.paired_iou(second, own[:, None]), expected, atol=1e-5)


@pytest.mark.skipif(
    not hasattr(torch.ops.torchvision, "box_iou_rotated"),
    reason="this torchvision has no rotated IoU",
)
@seeds
def test_iou_agrees_with_torchvision(seed):
    first, second = random_oriented_boxes(60, seed), random_oriented_boxes(60, seed + 10)
    expected = torchvision.ops.box_iou(first.double(), second.double(), fmt="xyxyxyxy")
    np.testing.assert_allclose(geometry.iou(first[:, None], second), expected, atol=1e-5)


def test_the_ious_gradient_is_right():
    first, second = (random_oriented_boxes(8, seed, (60, 60), (20, 50)).double() for seed in (0, 5))
    assert torch.autograd.gradcheck(oriented.paired_iou, (first.requires_grad_(), second))


def test_padding_overlaps_nothing_on_either_path():
    boxes = torch.stack([DIAMOND, torch.zeros(8)])
    for measure in (geometry.iou, oriented.paired_iou):
        assert measure(boxes[:, None], boxes).tolist() == [[1, 0], [0, 0]]


@pytest.mark.parametrize("height", [40, 39, 20, 1])
def test_a_grid_on_a_box_gives_that_box_at_every_angle(height):
    angles = torch.arange(-90, 90).deg2rad()
    boxes = rotated(torch.tensor([[10.0, 5, 50, 5 + height]]).expand(180, 4), angles)
    assert geometry.iou(oriented_boxes(grid_on(boxes)), boxes).min() > 0.999


@seeds
def test_rotating_shifting_scaling_and_mirroring_points_does_the_same_to_their_box(seed):
    torch.manual_seed(seed)
    points, angles = 20 * torch.randn(200, 9, 2).double(), 7 * torch.rand(200)

    def moved(points):
        return rotated_points(points, angles) * torch.tensor([-3, 3]) + torch.tensor([7, -50])

    expected = moved(oriented_boxes(points).view(-1, 4, 2)).flatten(1)
    shuffled = moved(points)[:, torch.randperm(9)]
    assert geometry.iou(oriented_boxes(shuffled), expected).min() > 0.999


@pytest.mark.parametrize("step", [(0, 0), (3, 0), (0, 3), (2, 2), (1e-4, 3e-4), (1e4, 1e3)])
@pytest.mark.parametrize("start", [0, 1, 500])
def test_coincident_or_collinear_points_give_finite_losses_and_gradients(step, start):
    points = (start + torch.arange(9.0)[:, None] * torch.tensor(step)).repeat(3, 1, 1)
    labels = torch.stack([DIAMOND, random_oriented_boxes(1, 0)[0], torch.zeros(8)])
    loss = OrientedLoss()(points.requires_grad_(), oriented_boxes(points), labels)
    loss.sum().backward()
    assert loss.isfinite().all() and points.grad.isfinite().all()


@seeds
def test_the_loss_is_near_zero_for_a_grid_on_the_label_and_ignores_the_corners_order(seed):
    labels = random_oriented_boxes(20, seed)
    exact, loss = grid_on(labels), OrientedLoss()
    assert loss(exact, oriented_boxes(exact), labels).max() < 0.01
    points = exact + 3 * torch.randn(exact.shape, generator=torch.Generator().manual_seed(seed))
    found = [loss(points, oriented_boxes(points), own) for own in (labels, reordered(labels))]
    assert found[0].min() > 0.02
    torch.testing.assert_close(*found, atol=1e-4, rtol=0)


def test_the_loss_turns_an_upright_grid_onto_a_square_at_every_angle():
    upright = torch.tensor([[-1.0, -1, 1, 1]]).expand(30, 4)
    labels = rotated(upright, torch.arange(30) * math.pi / 60)  # one is 45 degrees off
    noise = 0.02 * torch.randn(30, 9, 2, generator=torch.Generator().manual_seed(0))
    points = (grid_on(rotated(upright, 0)) + noise).requires_grad_()
    optimiser = torch.optim.Adam([points])
    for rate in torch.logspace(-1, -3, 150).tolist():
        optimiser.param_groups[0]["lr"] = rate
        optimiser.zero_grad()
        OrientedLoss()(points, oriented_boxes(points), labels).sum().backward()
        optimiser.step()
    assert geometry.iou(oriented_boxes(points), labels).min() > 0.98


ASSIGNERS = [
    dict(type="PointAssigner", scale=8, pos_num=9),
    dict(type="MaxIoUAssigner", pos_iou_thr=0.5, neg_iou_thr=0.4, gt_max_assign_all=False),
    dict(type="ATSSAssigner"),
    dict(type="TaskAlignedAssigner", ignore_iof_thr=0.5),
]


@pytest.mark.parametrize("assigner", ASSIGNERS, ids=lambda assigner: assigner["type"])
def test_upright_boxes_are_assigned_alike_in_either_form(assigner):
    torch.manual_seed(0)
    strides = (8, 16, 32)
    grid = Grid.of([torch.zeros(1, 1, 160 // s, 224 // s) for s in strides], strides)
    centres = grid.centres + torch.randn_like(grid.centres)
    half = grid.cell_strides[:, None] * (1 + torch.rand_like(centres))
    priors, logits = torch.cat([centres - half, centres + half], 1), torch.randn(1, len(half), 1)
    targets = targets_of(random_boxes(12, 0))._replace(crowds=random_boxes(2, 1)[None])
    stage = Stage("refine", dict(assigner=assigner, every_object=True))
    expected = stage(grid, priors[None], logits, targets)
    as_corners = {key: rotated(getattr(targets, key)[0], 0)[None] for key in ("boxes", "crowds")}
    arguments = grid, rotated(priors, 0)[None], logits, targets._replace(**as_corners)
    assert torch.equal(stage(*arguments), expected)
    with fixed_shapes():
        assert torch.equal(stage(*arguments), expected)


def test_a_slanted_ship_takes_the_cells_along_its_own_axis():
    grid = Grid.of([torch.zeros(1, 1, 20, 28)], (8,))
    ship = rotated(torch.tensor([[20.0, 76, 140, 84]]), math.pi / 4)
    targets = targets_of([[0, 0, 1, 1]])._replace(boxes=ship[None])
    stage = Stage("init", dict(assigner=dict(type="PointAssigner", pos_num=5)))
    assigned = stage(grid, torch.zeros(1, 560, 8), torch.zeros(1, 560, 1), targets)[0]
    assert grid.centres[assigned == 0].tolist() == [[step, step] for step in range(64, 97, 8)]
