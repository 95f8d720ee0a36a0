import numpy as np
import pytest
from evaluation.generated import awkward, matched
from pycocotools.mask import iou

from reppoints_plugin.evaluation import matching


@pytest.mark.parametrize("same_class", [True, False])
@pytest.mark.parametrize("seed", range(10))
def test_overlaps_are_those_of_the_full_table_in_blocks_of_any_size(monkeypatch, seed, same_class):
    monkeypatch.setattr(matching, "_BLOCK", 1 + 7 * seed)
    objects, found = awkward(seed)
    xywh = (np.hstack([b[:, :2], b[:, 2:] - b[:, :2]]) for b in (found.boxes, objects.boxes))
    expected = iou(*xywh, objects.crowd.astype(np.uint8))
    expected[(expected < 0.01) | (found.images[:, None] != objects.images)] = 0
    if same_class:
        expected[found.labels[:, None] != objects.labels] = 0
    pairs = matching.overlaps(found, objects, 0.01, same_class)
    table = np.zeros_like(expected)
    np.add.at(table, (pairs.det_inds, pairs.gt_inds), pairs.ious)
    np.testing.assert_allclose(table, expected)


def test_the_better_detection_takes_the_object_and_a_crowd_takes_any_number():
    box, region = [0, 0, 10, 20], [100, 0, 200, 50]
    detections = [(0, 0, box, 0.6), (0, 0, [0, 0, 10, 12], 0.9)]
    detections += [(0, 0, [110, 0, 120, 20], 0.5), (0, 0, [130, 0, 140, 20], 0.4)]
    matches = matched([(0, 0, box), (0, 0, region, "crowd")], detections)
    assert matches.found.scores.tolist() == [0.9, 0.6, 0.5, 0.4]
    assert matches.assigned_gt.tolist() == [0, -1, 1, 1]
    assert matches.right.tolist() == [True, False, False, False]
    assert matches.wrong.tolist() == [False, True, False, False]
