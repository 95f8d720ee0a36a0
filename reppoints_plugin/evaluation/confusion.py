"""The confusion matrix: which class each labelled object is detected as."""

from typing import NamedTuple

import numpy as np

from .matching import Matches, lookup
from .tide import Diagnosis, Kind

NOTHING = -1


class Confusions(NamedTuple):
    """The cells of a confusion matrix that are not 0, the largest first."""

    labelled: np.ndarray  # a class, or `NOTHING` for detections on no object
    detected: np.ndarray  # a class, or `NOTHING` for objects under no detection
    counts: np.ndarray


def confusions(matches: Matches, diagnosis: Diagnosis, score_thr: float) -> Confusions:
    """Count each detection above `score_thr` by the object under it, and the objects under none.

    An object may be counted twice. NMS works within a class, so a model that cannot tell two
    classes apart gives a box of each, and one-to-one matching would hide that mix-up.
    """
    objects, found = matches.objects, matches.found
    kept = (found.scores > score_thr) & (matches.right | matches.wrong)
    gt_inds = np.where(diagnosis.kinds == Kind.CLASS, diagnosis.gt_inds, matches.assigned_gt)[kept]
    undetected = ~objects.crowd
    undetected[gt_inds[gt_inds >= 0]] = False
    labelled = np.append(lookup(objects.labels, gt_inds, NOTHING), objects.labels[undetected])
    detected = np.append(found.labels[kept], np.full(undetected.sum(), NOTHING))
    shape = (len(matches.totals) + 1,) * 2
    cells = np.ravel_multi_index((labelled - NOTHING, detected - NOTHING), shape)
    cells, counts = np.unique(cells, return_counts=True)
    order = (-counts).argsort(kind="stable")
    rows, columns = np.unravel_index(cells[order], shape)
    return Confusions(rows + NOTHING, columns + NOTHING, counts[order])
