"""What the report knows about one model on one split."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...data.annotations import Annotations
from ...settings import Size
from ..coco_ap import CocoScores
from ..confusion import NOTHING, confusions
from ..matching import Matches
from ..tide import ap_lost, diagnose
from .errors import list_errors


@dataclass(frozen=True)
class ModelFacts:
    """How the model ran and how it was trained, as far as that is known."""

    size: Size | None = None
    tile: int | None = None
    max_det: int | None = None  # its own limit, before scoring raised that for crowded images
    iou: float | None = None  # the threshold of non-maximum suppression
    history: Sequence[Mapping[str, float]] = ()  # validated epochs: "epoch", "AP" and the losses
    planned_epochs: int = 0
    is_dinov2: bool = False


@dataclass
class Analysis:
    """The errors of a model, counted once for the page, its next steps and the CSV file."""

    data: Annotations  # the scored images, with their paths and sizes
    matches: Matches
    scores: CocoScores
    score_thr: float  # 0 if no detection is correct
    model: ModelFacts

    def __post_init__(self) -> None:
        matches, self.diagnosis = self.matches, diagnose(self.matches)
        self.ap_lost = ap_lost(matches, self.diagnosis)
        self.cells = confusions(matches, self.diagnosis, self.score_thr)
        self.mixups = [cell for cell in self.cells if NOTHING not in cell and cell[0] != cell[1]]
        correct = matches.found.scores[matches.right]
        self.confident = max(np.median(correct), self.score_thr) if correct.size else np.inf
        self.errors = list_errors(matches, self.diagnosis, self.score_thr, self.confident)

    def class_rows(self) -> list[dict[str, Any]]:
        """A row for each class that has objects, the lowest AP first."""
        matches, totals = self.matches, self.matches.totals
        kept = matches.found.scores > self.score_thr
        right, wrong = (
            np.bincount(matches.found.labels[kept & kind], minlength=len(totals))
            for kind in (matches.right, matches.wrong)
        )
        columns = {area: ap.mean(axis=0) for area, ap in self.scores.ap.items()}
        with np.errstate(invalid="ignore"):  # 0 / 0 is NaN, which is shown as a dash.
            columns |= dict(precision=right / (right + wrong), recall=right / totals)
        columns |= dict(objects=totals, curve=self.scores.curves[0].sampled())
        return [
            dict({key: column[i] for key, column in columns.items()}, name=self.data.classes[i])
            for i in np.lexsort((-totals, columns["all"]))
            if totals[i]
        ]

    def matrix(self, most_classes: int) -> tuple[list[str], int, np.ndarray]:
        """The confusion matrix: the names of its first rows, how many classes share the next row,
        and the counts. Its last row and column are for no object and no detection.
        """
        cells = [*self.mixups, *self.cells]  # The classes of the largest mix-ups come first.
        present = list(dict.fromkeys(i for cell in cells for i in cell if i != NOTHING))
        shown = sorted(present[:most_classes])
        others = len(present) - len(shown)
        size = len(shown) + (2 if others else 1)
        places = np.full(len(self.data.classes) + 1, len(shown))
        places[shown], places[NOTHING] = range(len(shown)), size - 1
        counts = np.zeros((size, size), dtype=int)
        np.add.at(counts, tuple(places[list(self.cells)].T), list(self.cells.values()))
        return [self.data.classes[label] for label in shown], others, counts
