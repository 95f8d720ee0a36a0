"""The score threshold with the best F1, over the objects of all classes together."""

from typing import NamedTuple

import numpy as np

from .matching import Matches

_USUAL_FLOOR = 0.05  # the usual `test_cfg.score_thr`; lower scores never reach the metric


class TradeOff(NamedTuple):
    """Precision and recall at several thresholds. A threshold keeps the scores above it."""

    precision: np.ndarray  # NaN where nothing is kept
    recall: np.ndarray
    f1: np.ndarray


def trade_off(matches: Matches, thresholds: np.ndarray | float) -> TradeOff:
    """Precision, recall and F1 at `thresholds`."""
    right, wrong = (
        kind.sum() - np.sort(matches.found.scores[kind]).searchsorted(thresholds, "right")
        for kind in (matches.right, matches.wrong)
    )
    kept, objects = right + wrong, matches.totals.sum()
    precision = right / np.where(kept > 0, kept, np.nan)
    return TradeOff(precision, right / objects, 2 * right / (kept + objects))


def best_threshold(matches: Matches) -> float | None:
    """The threshold with the best F1, or None if there is no true positive.

    It lies midway between the lowest score that it keeps and the next one down, so that another
    device or number format keeps the same detections. In a tie, the highest one wins.
    """
    counted = matches.found.scores[matches.right | matches.wrong]
    scores = np.unique(np.append(counted, [_USUAL_FLOOR, 0]))[::-1]
    thresholds = (scores[:-1] + scores[1:]) / 2
    f1 = trade_off(matches, thresholds).f1
    return float(thresholds[f1.argmax()]) if f1.any() else None
