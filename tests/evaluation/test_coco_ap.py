import numpy as np
import pytest
from evaluation.generated import awkward, matched
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from reppoints_plugin import geometry
from reppoints_plugin.evaluation.coco_ap import AREAS, IOU_THRESHOLDS, score
from reppoints_plugin.evaluation.matching import match


def index(rows, **more):
    coco = COCO()
    coco.dataset = {
        "images": [{"id": i} for i in range(6)],
        "categories": [{"id": i} for i in range(4)],
        "annotations": [
            dict(id=i + 1, image_id=rows.images[i], category_id=rows.labels[i])
            | dict(bbox=[x1, y1, x2 - x1, y2 - y1], **{key: more[key][i] for key in more})
            for i, (x1, y1, x2, y2) in enumerate(rows.boxes.tolist())
        ],
    }
    coco.createIndex()
    return coco


def pycocotools(objects, found, cap, ious):
    truth = index(objects, area=objects.areas, iscrowd=objects.crowd)
    guesses = index(found, area=geometry.areas(found.boxes), score=found.scores)
    oracle = COCOeval(truth, guesses, "bbox")
    oracle.params.maxDets, oracle.params.iouThrs = [1, min(10, cap), cap], ious
    oracle.evaluate()
    oracle.accumulate()
    return oracle


@pytest.mark.parametrize("seed", range(30))
def test_the_twelve_figures_are_pycocotools(seed):
    objects, found = awkward(seed)
    oracle = pycocotools(objects, found, 100, IOU_THRESHOLDS)
    oracle.summarize()
    figures = score(match(objects, found, 4, 100), 100).figures()
    assert list(figures.values()) == pytest.approx(oracle.stats, abs=1e-9)


@pytest.mark.parametrize("seed", range(30, 60))
def test_every_class_size_and_iou_agrees_with_pycocotools_at_other_caps_and_ious(seed):
    objects, found = awkward(seed)
    cap, ious = (1, 3, 12)[seed % 3], np.array([0.1, 0.25, 0.5, 1.0])
    oracle = pycocotools(objects, found, cap, ious).eval
    precision, recall = (
        np.where(oracle[k] < 0, np.nan, oracle[k]) for k in ("precision", "recall")
    )
    scores = score(match(objects, found, 4, cap), cap, ious)
    for place, area in enumerate(AREAS):
        np.testing.assert_allclose(scores.ap[area], precision[..., place, -1].mean(1), atol=1e-9)
        np.testing.assert_allclose(scores.recall[area, cap], recall[..., place, -1])
    np.testing.assert_allclose(scores.recall["all", 1], recall[..., 0, 0])
    for curves, expected in zip(scores.curves, precision[..., 0, -1], strict=True):
        np.testing.assert_allclose(curves.sampled(), np.nan_to_num(expected.T), atol=1e-9)


def test_a_false_alarm_between_two_hits_lowers_the_second_half_of_the_curve():
    first, second, nowhere = [0, 0, 10, 20], [50, 0, 60, 20], [90, 0, 99, 20]
    detections = [(0, 0, first, 0.9), (0, 0, nowhere, 0.8), (0, 0, second, 0.7)]
    figures = score(matched([(0, 0, first), (0, 0, second)], detections), 100).figures()
    # Precision is 1 at the 51 levels of recall up to a half, and 2/3 at the other 50.
    assert figures["mAP"] == pytest.approx((51 + 50 * 2 / 3) / 101)
    assert figures["mAP_l"] == -1
