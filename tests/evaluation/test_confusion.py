import numpy as np
import pytest
from evaluation.generated import awkward, matched

from reppoints_plugin.evaluation.confusion import NOTHING, confusions
from reppoints_plugin.evaluation.matching import match
from reppoints_plugin.evaluation.tide import diagnose


def test_each_object_goes_to_its_right_detection_or_else_the_best_wrong_one():
    a, b, c = ([x, 0, x + 40, 60] for x in (0, 100, 200))
    detections = [(1, a, 0.9), (0, a, 0.6), (1, b, 0.7), (2, b, 0.8), (0, c, 0.5)]
    matches = matched([(0, 0, box) for box in (a, b, c)], [(0, *row) for row in detections])
    cells = confusions(matches, diagnose(matches).pairs, score_thr=0.5)
    assert set(zip(*cells, strict=True)) == {(0, 0, 1), (0, 2, 1), (0, NOTHING, 1), (NOTHING, 1, 2)}


@pytest.mark.parametrize("seed", range(10))
def test_rows_sum_to_the_objects_and_columns_to_the_detections(seed):
    matches = match(*awkward(seed), 4, 100)
    cells = confusions(matches, diagnose(matches).pairs, score_thr=0.5)
    table = np.zeros((5, 5), dtype=int)
    table[cells.labelled, cells.detected] = cells.counts
    labels, kept = matches.found.labels, matches.found.scores > 0.5
    right, wrong = (
        np.bincount(labels[kept & k], minlength=4) for k in (matches.right, matches.wrong)
    )
    assert table[:4].sum(axis=1).tolist() == matches.totals.tolist()
    assert table[:, :4].sum(axis=0).tolist() == (right + wrong).tolist()
    assert table.diagonal().tolist() == [*right, 0]
