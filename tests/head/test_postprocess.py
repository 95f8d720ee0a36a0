import pytest
import torch
from helpers import random_boxes
from mmengine.structures import InstanceData

from reppoints_plugin.head.postprocess import TEST_DEFAULTS, best_pairs, suppress


def overlap(a, b):
    shared = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
    return shared / (sum((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b)) - shared)


def greedy(boxes, scores, labels, threshold):
    kept = []
    for i in sorted(range(len(boxes)), key=lambda i: -scores[i]):
        if all(labels[i] != labels[j] or overlap(boxes[i], boxes[j]) <= threshold for j in kept):
            kept.append(i)
    return kept


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("classes", [1, 7])
@pytest.mark.parametrize("threshold", [0.3, 0.6])
def test_suppression_equals_brute_force(seed, classes, threshold):
    generator = torch.Generator().manual_seed(seed)
    boxes, scores = random_boxes(250, seed), torch.rand(250, generator=generator)
    labels = torch.randint(classes, (250,), generator=generator)
    instances = InstanceData(bboxes=boxes, scores=scores, labels=labels, ids=torch.arange(250))
    settings = dict(nms=dict(type="nms", iou_threshold=threshold), max_per_img=-1)
    expected = greedy(boxes.tolist(), scores.tolist(), labels.tolist(), threshold)
    assert len(expected) < 250
    assert suppress(instances, settings).ids.tolist() == expected
    assert suppress(instances, dict(settings, max_per_img=5)).ids.tolist() == expected[:5]


@pytest.mark.parametrize(
    ("method", "second"), [("linear", 0.8 * (1 - 0.6)), ("gaussian", 0.8 * 0.486752)]
)
def test_soft_nms_lowers_an_overlapping_score(method, second):
    boxes = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 6], [50, 50, 60, 60]])  # IoU 0.6, then 0
    scores = torch.tensor([0.9, 0.8, 0.5])
    instances = InstanceData(bboxes=boxes, scores=scores, labels=torch.zeros(3).long())
    nms = dict(type="soft_nms", iou_threshold=0.5, method=method, sigma=0.5)
    found = suppress(instances, dict(TEST_DEFAULTS, nms=nms))
    assert found.scores.tolist() == pytest.approx([0.9, 0.5, second], abs=1e-5)
    assert torch.equal(found.bboxes, boxes[[0, 2, 1]])


def test_the_best_pairs_are_chosen_level_by_level():
    scores = torch.tensor([[0.9, 0.1], [0.7, 0.8], [0.2, 0.3]])
    (pairs,) = best_pairs(scores[None], [slice(0, 2), slice(2, 3)], nms_pre=2)
    assert scores.flatten()[pairs].tolist() == pytest.approx([0.9, 0.8, 0.3, 0.2])
