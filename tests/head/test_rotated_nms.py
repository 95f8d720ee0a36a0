import math

import pytest
import torch
from helpers import random_oriented_boxes, rotated

from reppoints_plugin.head.boxes import iou
from reppoints_plugin.head.rotated_nms import rotated_nms


def kept_by_nms(boxes, scores, groups, threshold, limit):
    settings = torch.tensor(threshold), torch.tensor(limit)
    return rotated_nms(boxes.view(-1, 4, 2), scores, groups, *settings).tolist()


def test_ships_side_by_side_are_both_kept_though_their_hulls_overlap():
    ship = rotated(torch.tensor([[0.0, 0, 100, 9]]), math.pi / 4)
    boxes = torch.cat([ship + 1, ship, ship + torch.tensor([7.0, -7]).repeat(4)])
    assert kept_by_nms(boxes, torch.tensor([0.5, 0.9, 0.7]), torch.zeros(3).long(), 0.3, 9) == [
        1,
        2,
    ]


def test_in_a_long_chain_every_second_box_is_kept():
    boxes = rotated(torch.tensor([[0.0, 0, 10, 10]]), 0) + 2 * torch.arange(300.0)[:, None]
    scores, groups = -torch.arange(300.0), torch.zeros(300).long()
    assert kept_by_nms(boxes, scores, groups, 0.4, 1000) == list(range(0, 300, 2))


@pytest.mark.parametrize(("count", "limit"), [(0, 5), (1, 5), (500, 1), (500, 40), (500, 1000)])
@pytest.mark.parametrize("threshold", [0.1, 0.5])
def test_it_keeps_what_a_plain_greedy_loop_keeps(count, limit, threshold):
    torch.manual_seed(limit)
    boxes, scores = random_oriented_boxes(count, limit), torch.rand(count)
    groups = torch.randint(2, (count,))
    clash = (iou(boxes[:, None], boxes) > threshold) & (groups[:, None] == groups)
    expected = []
    for index in scores.argsort(descending=True).tolist():
        if not clash[expected, index].any():
            expected.append(index)
    assert kept_by_nms(boxes, scores, groups, threshold, limit) == expected[:limit]
