import pytest
import torch
from helpers import random_boxes
from mmdet.structures.bbox import bbox_overlaps

from reppoints_plugin.head.boxes import giou, iof, iou


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("overlap", [iou, iof, giou], ids=lambda function: function.__name__)
def test_overlaps_equal_mmdets(seed, overlap):
    first, second = random_boxes(30, seed), random_boxes(20, seed + 9)
    expected = bbox_overlaps(first, second, overlap.__name__)
    assert torch.equal(overlap(first[:, None], second[None]), expected)
