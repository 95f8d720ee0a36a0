import numpy as np
import pytest
from evaluation.generated import awkward, matched

from reppoints_plugin.evaluation.matching import match
from reppoints_plugin.evaluation.threshold import best_threshold

A, B, NOWHERE = [0, 0, 10, 20], [50, 0, 60, 20], [90, 0, 99, 20]


@pytest.mark.parametrize(
    ("guesses", "expected"),
    [
        ([(A, 0.9), (B, 0.6), (NOWHERE, 0.2)], 0.4),
        ([(A, 0.9), (B, 0.85)], 0.45),
        # What scores under 0.05 was never seen, so it is not let in.
        ([(A, 0.9), (B, 0.06)], 0.055),
        ([(A, 0.9), (B, 0.02)], 0.01),
        # A tie cannot be cut: all five give an F1 of 4/7, and the first alone 2/3.
        ([(A, 0.9), (B, 0.5), *[(NOWHERE, 0.5)] * 3], 0.7),
        ([(NOWHERE, 0.9)], None),
        ([], None),
    ],
)
def test_threshold_lies_midway_below_the_last_score_worth_keeping(guesses, expected):
    matches = matched([(0, 0, A), (0, 0, B)], [(0, 0, *guess) for guess in guesses])
    assert best_threshold(matches) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(10))
def test_no_other_threshold_gives_a_better_f1(seed):
    objects, found = awkward(seed)

    def f1(threshold):
        kept = match(objects, found.take(found.scores > threshold), 4, 100)
        return 2 * kept.right.sum() / (kept.right.sum() + kept.wrong.sum() + kept.totals.sum())

    best = f1(best_threshold(match(objects, found, 4, 100)))
    assert best >= max(map(f1, np.linspace(0, 1, 51))) > 0
