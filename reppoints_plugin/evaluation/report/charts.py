"""The report's curves, as SVG coordinates in the unit square."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..coco_ap import RECALL_LEVELS, CocoScores, curves
from ..matching import Matches
from ..threshold import trade_off

MAX_LINES = 8  # as many as can be told apart by colour


class Line(NamedTuple):
    name: str
    points: str


def by_iou(scores: CocoScores) -> list[Line]:
    """Precision against recall, as the mean over classes, at IoU 0.5, 0.75 and 0.9."""
    shown = np.flatnonzero(np.isin(scores.ious.round(2), (0.5, 0.75, 0.9)))
    has_objects = scores.totals["all"] > 0
    return [
        _line(f"IoU {scores.ious[i]:.2f}", scores.curves[i].sampled()[has_objects].mean(axis=0))
        for i in (shown if len(shown) else [0])
    ]


def by_class(classes: Sequence[str], matches: Matches) -> list[Line]:
    """Precision against recall for the classes with the most objects."""
    counted = matches.right | matches.wrong
    table = curves(matches.found.labels[counted], matches.right[counted], matches.totals).sampled()
    commonest = (-matches.totals).argsort(kind="stable")[:MAX_LINES]
    return [_line(classes[label], table[label]) for label in commonest if matches.totals[label]]


def by_threshold(matches: Matches) -> list[Line]:
    """Precision, recall and F1 against the score threshold."""
    values = trade_off(matches, RECALL_LEVELS)
    return list(map(_line, ("Precision", "Recall", "F1"), values))


def _line(name: str, heights: np.ndarray) -> Line:
    points = zip(RECALL_LEVELS, heights, strict=True)
    return Line(name, " ".join(f"{x:.2f},{y:.3f}" for x, y in points if not np.isnan(y)))
