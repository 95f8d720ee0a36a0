import numpy as np
import pytest
from evaluation.generated import awkward, matched

from reppoints_plugin.evaluation.confusion import NOTHING, confusions
from reppoints_plugin.evaluation.matching import match
from reppoints_plugin.evaluation.tide import diagnose


def test_a_box_of_the_wrong_class_is_a_mixup_even_beside_a_right_one():
    a, b, c = ([x, 0, x + 40, 60] for x in (0, 100, 200))
    detections = [(1, a, 0.9), (0, a, 0.6), (0, a, 0.55), (2, b, 0.8), (0, c, 0.5)]
    matches = matched([(0, 0, box) for box in (a, b, c)], [(0, *row) for row in detections])
    cells = confusions(matches, diagnose(matches), score_thr=0.5)
    assert list(cells.values()) == [1] * 5
    assert set(cells) == {(0, 0), (0, 1), (0, 2), (0, NOTHING), (NOTHING, 0)}


@pytest.mark.parametrize("seed", range(10))
def test_columns_sum_to_the_detections_and_rows_cover_the_objects(seed):
    matches = match(*awkward(seed), 4, 100)
    cells = confusions(matches, diagnose(matches), score_thr=0.5)
    table = np.zeros((5, 5), dtype=int)
    for cell, count in cells.items():
        table[cell] = count
    labels, kept = matches.found.labels, matches.found.scores > 0.5
    right, wrong = (
        np.bincount(labels[kept & k], minlength=4) for k in (matches.right, matches.wrong)
    )
    assert (table[:4].sum(axis=1) >= matches.totals).all()
    assert table[:, :4].sum(axis=0).tolist() == (right + wrong).tolist()
    assert table.diagonal().tolist() == [*right, 0]
