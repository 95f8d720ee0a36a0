"""The report's tables, cut to what can be read when there are many classes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..coco_ap import AREAS, CocoScores
from ..confusion import NOTHING, Confusions
from ..matching import Matches

MAX_MATRIX_CLASSES = 12
MAX_MIXUPS = 10


class ClassRow(NamedTuple):
    name: str
    objects: int
    precision: float  # at the threshold, as is recall
    recall: float
    ap: float
    small: float
    medium: float
    large: float


class Matrix(NamedTuple):
    """Rows are labels and columns detections: `names`, the other classes if any, then nothing."""

    names: list[str]
    others: int  # how many classes share one row and column
    counts: list[list[int]]


def class_rows(
    classes: Sequence[str], matches: Matches, scores: CocoScores, score_thr: float
) -> list[ClassRow]:
    """A row for each class that has objects, the lowest AP first."""
    kept = matches.found.scores > score_thr
    right, wrong = (
        np.bincount(matches.found.labels[kept & kind], minlength=len(classes))
        for kind in (matches.right, matches.wrong)
    )
    with np.errstate(invalid="ignore"):  # 0 / 0 is NaN, which is shown as a dash.
        columns = [matches.totals, right / (right + wrong), right / matches.totals]
    columns += [scores.ap[area].mean(axis=0) for area in AREAS]
    rows = map(ClassRow, classes, *(column.tolist() for column in columns))
    return sorted((row for row in rows if row.objects), key=lambda row: (row.ap, -row.objects))


def matrix(classes: Sequence[str], cells: Confusions) -> Matrix:
    """The confusion matrix. Of many classes, those of the largest mix-ups get their own rows."""
    labels = (label for cell in [*_mixups(cells), *cells] for label in cell if label != NOTHING)
    present = list(dict.fromkeys(labels))
    shown = sorted(present[:MAX_MATRIX_CLASSES])
    others = len(present) - len(shown)
    size = len(shown) + (2 if others else 1)
    places = np.full(len(classes) + 1, len(shown))
    places[shown], places[NOTHING] = range(len(shown)), size - 1
    counts = np.zeros((size, size), dtype=int)
    for (labelled, detected), count in cells.items():
        counts[places[labelled], places[detected]] += count
    return Matrix([classes[label] for label in shown], others, counts.tolist())


def mixups(classes: Sequence[str], cells: Confusions) -> dict[tuple[str, str], int]:
    """How often a class is taken for another, for the pairs where that is most common."""
    return {(classes[a], classes[b]): cells[a, b] for a, b in _mixups(cells)[:MAX_MIXUPS]}


def _mixups(cells: Confusions) -> list[tuple[int, int]]:
    return [cell for cell in cells if NOTHING not in cell and cell[0] != cell[1]]
