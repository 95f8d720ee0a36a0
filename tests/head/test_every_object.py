import pytest
import torch
from head.test_assigners import GRID, LOGITS, priors_of
from helpers import random_boxes
from oracle import POINT, targets_of
from scipy.optimize import linear_sum_assignment

from reppoints_plugin.head.assigners import NEGATIVE
from reppoints_plugin.head.every_object import match_cost, serve_every_object
from reppoints_plugin.head.stages import Stage


def assign(assigner, boxes, every_object=True, seed=0):
    stage = Stage("init", dict(assigner=assigner, every_object=every_object))
    return stage(GRID, priors_of(seed)[None], LOGITS, targets_of(boxes))[0]


def serve(boxes, seed=0):
    nothing = torch.full((1, 751), NEGATIVE)
    return serve_every_object(nothing, GRID, priors_of(seed)[None], targets_of(boxes))[0]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("assigner", [dict(POINT, pos_num=9), dict(type="ATSSAssigner")], ids=str)
def test_every_object_is_served_among_twins_and_specks(seed, assigner):
    twins = random_boxes(3, seed).repeat(15, 1)
    boxes = torch.cat([twins, random_boxes(30, seed, sizes=(0, 5))])
    assert len(assign(assigner, boxes, False, seed).unique()) < 60
    assert set(assign(assigner, boxes, True, seed).tolist()) == {NEGATIVE, *range(75)}


@pytest.mark.parametrize("seed", range(20))
def test_two_objects_that_want_one_cell_are_matched_at_the_least_cost(seed):
    boxes = torch.tensor([80.0, 64]).repeat(2) + random_boxes(2, seed, (8, 8), (2, 4)) - 4
    costs = match_cost(boxes[:, None], GRID, priors_of(seed)[None])
    assert costs[0].argmin() == costs[1].argmin()
    objects, cells = linear_sum_assignment(costs)
    assert serve(boxes, seed)[cells].tolist() == objects.tolist()


def test_a_speck_gets_the_finest_cell_beside_it():
    chosen = serve([[41, 65, 43, 67]]) == 0
    assert GRID.centres[chosen].tolist() == [[40, 64]]
    assert GRID.cell_strides[chosen].tolist() == [8]


@pytest.mark.parametrize("corner", [(0, 0), (220, 156)])
def test_a_pile_of_specks_takes_one_cell_each(corner):
    assigned_gt = serve(torch.tensor([[0.0, 0, 2, 2]] * 700) + torch.tensor(corner * 2))
    assert sorted(assigned_gt[assigned_gt >= 0].tolist()) == list(range(700))


@pytest.mark.parametrize("pos_num", [1, 9])
def test_more_objects_than_cells_use_every_cell(pos_num):
    assert len(assign(dict(POINT, pos_num=pos_num), random_boxes(800, 0)).unique()) == 751


def test_an_object_that_loses_all_nine_cells_to_the_one_around_it_gets_five():
    boxes = torch.tensor([[64.0, 44, 136, 116], [85, 65, 115, 95]]) + 1
    for every_object, counts in ((False, [9, 0]), (True, [4, 5])):
        assigned_gt = assign(dict(POINT, scale=8, pos_num=9), boxes, every_object)
        assert assigned_gt[assigned_gt >= 0].bincount(minlength=2).tolist() == counts
