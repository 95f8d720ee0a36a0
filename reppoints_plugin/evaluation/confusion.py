"""Which class each object is taken for."""

from typing import NamedTuple

import numpy as np

from .matching import FOUND_IOU, Matches, Pairs, assign, lookup, ranks_within

NOTHING = -1


class Confusions(NamedTuple):
    """The cells of a confusion matrix that are not 0, the largest first."""

    labelled: np.ndarray  # a class, or `NOTHING` for detections on no object
    detected: np.ndarray  # a class, or `NOTHING` for objects under no detection
    counts: np.ndarray


def confusions(matches: Matches, pairs: Pairs, score_thr: float) -> Confusions:
    """Count every object once, and every detection above `score_thr`.

    Right detections keep their objects. The wrong ones, best first, then take any that are
    left, whatever their class. `pairs` holds the overlaps across classes.
    """
    objects, found = matches.objects, matches.found
    kept = found.scores > score_thr
    assigned_gt = np.where(kept & matches.right, matches.assigned_gt, -1)
    free = ~objects.crowd
    free[assigned_gt[assigned_gt >= 0]] = False

    pairs = pairs.take((kept & matches.wrong)[pairs.det_inds] & free[pairs.gt_inds])
    choosers = np.unique(pairs.det_inds)
    choosers = choosers[(-found.scores[choosers]).argsort(kind="stable")]
    ranks = np.zeros(len(kept), dtype=int)
    ranks[choosers] = ranks_within(found.images[choosers])
    (mistaken,) = assign(pairs, ranks, objects.crowd, objects.crowd, np.array([FOUND_IOU]))
    assigned_gt[choosers] = mistaken[choosers]
    free[mistaken[mistaken >= 0]] = False

    kept &= matches.right | matches.wrong
    labelled = np.append(lookup(objects.labels, assigned_gt[kept], NOTHING), objects.labels[free])
    detected = np.append(found.labels[kept], np.full(free.sum(), NOTHING))
    shape = (len(matches.totals) + 1,) * 2
    cells = np.ravel_multi_index((labelled - NOTHING, detected - NOTHING), shape)
    cells, counts = np.unique(cells, return_counts=True)
    order = (-counts).argsort(kind="stable")
    rows, columns = np.unravel_index(cells[order], shape)
    return Confusions(rows + NOTHING, columns + NOTHING, counts[order])
