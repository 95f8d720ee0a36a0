"""Scores of oriented boxes, against plain references on shapely's polygons."""

import numpy as np
import pytest
import shapely
from evaluation.generated import rotated

from reppoints_plugin import geometry
from reppoints_plugin.data.annotations import Objects
from reppoints_plugin.evaluation.coco_ap import IOU_THRESHOLDS, score
from reppoints_plugin.evaluation.dota_ap import dota_ap50
from reppoints_plugin.evaluation.matching import ScoredBoxes, match

CLASSES = 3


def harbour(seed):
    """Long boxes at any angle, close enough to overlap, and noisy detections of them."""
    rng = np.random.default_rng(seed)

    def boxes(x, y, length, width, angle):
        upright = np.stack([-length, -width, length, width], axis=1) / 2
        return rotated(upright, angle) + np.tile(np.stack([x, y], axis=1), 4)

    truth = rng.uniform([0, 0, 30, 8, 0], [60, 40, 90, 20, 7], (30, 5))
    truth = np.vstack([truth, truth + np.array([2, 1, 0, 0, 0.03])])  # Each has a close neighbour.
    images, labels = np.tile(rng.integers([[4], [CLASSES - 1]], size=(2, 30)), 2)
    labelled = boxes(*truth.T)
    objects = Objects(images, labels, labelled, geometry.areas(labelled), rng.random(60) < 0.15)
    picked = rng.integers(60, size=150)
    guesses = truth[picked] + rng.normal(0, [2, 2, 4, 1, 0.06], (150, 5)) * rng.random((150, 1))
    named = np.where(rng.random(150) < 0.2, rng.integers(CLASSES, size=150), labels[picked])
    found = ScoredBoxes(
        images[picked], named, boxes(*guesses.T), rng.random(150), np.empty((150, 0, 2))
    )
    return objects.take(images.argsort(kind="stable")), found


def reference_ap(objects, found, levels, judge):
    """`judge` gives True, False or None for each detection, from what it overlaps."""
    truth = shapely.polygons(objects.boxes.reshape(-1, 4, 2))
    by_class = []
    for label in np.unique(objects.labels[~objects.crowd]):
        taken, results = set(), []
        for i in sorted(np.flatnonzero(found.labels == label), key=lambda i: -found.scores[i]):
            box, rows = shapely.Polygon(found.boxes[i].reshape(4, 2)), []
            for j in np.flatnonzero(
                (objects.labels == label) & (objects.images == found.images[i])
            ):
                shared = box.intersection(truth[j]).area
                iou = shared / box.union(truth[j]).area
                rows.append((iou, shared / box.area, objects.crowd[j], j))
            results.append(judge(rows, taken))
        hits = np.cumsum([result for result in results if result is not None])
        precision = hits / np.arange(1, len(hits) + 1)
        recall = hits / ((objects.labels == label) & ~objects.crowd).sum()
        by_class.append(np.mean([precision[recall >= level].max(initial=0) for level in levels]))
    return np.mean(by_class)


@pytest.mark.parametrize("seed", range(4))
def test_coco_ap_equals_a_plain_reference(seed):
    def judge(rows, taken):
        free = [(iou, j) for iou, _, crowd, j in rows if not crowd and j not in taken]
        if free and max(free)[0] >= threshold:
            taken.add(max(free)[1])
            return True
        return None if any(crowd and share >= threshold for _, share, crowd, _ in rows) else False

    objects, found = harbour(seed)
    ours = np.nanmean(score(match(objects, found, CLASSES, 100), 100).ap["all"], axis=1)
    for threshold, ap in zip(IOU_THRESHOLDS, ours, strict=True):  # noqa: B007, judge reads it
        assert ap == pytest.approx(reference_ap(objects, found, np.linspace(0, 1, 101), judge))
    assert ours[0] > 0.5 > ours[-1] > 0


@pytest.mark.parametrize("seed", range(8))
def test_dota_ap_equals_a_plain_reference(seed):
    def judge(rows, taken):
        iou, _, difficult, j = max(rows, default=(0, 0, False, -1))
        if iou <= 0.5:
            return False
        first = j not in taken
        taken.add(j)
        return None if difficult else first

    objects, found = harbour(seed)
    expected = reference_ap(objects, found, np.arange(0, 1.1, 0.1), judge)
    assert 0.3 < dota_ap50(objects, found, CLASSES) == pytest.approx(expected)


def test_dota_needs_an_iou_above_a_half_and_counts_eleven_levels():
    boxes = np.array([[0.0, 0, 16, 8], [32, 0, 48, 8]])
    zeros = np.zeros(2, int)
    objects = Objects(zeros, zeros, boxes, geometry.areas(boxes), zeros > 0)
    found = ScoredBoxes(zeros, zeros, boxes - [[0] * 4, [0, 0, 8, 0]], np.ones(2), np.empty((2, 0)))
    # The second has an IoU of exactly 0.5. Recall 0.5 reaches the levels from 0 to 0.5.
    assert dota_ap50(objects, found, 1) == pytest.approx(6 / 11)
    assert dota_ap50(objects, found.take(slice(0)), 1) == 0
