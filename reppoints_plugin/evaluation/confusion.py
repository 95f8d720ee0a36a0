"""The confusion matrix: which class each labelled object is detected as."""

from collections import Counter

import numpy as np

from .matching import Matches, lookup
from .tide import Diagnosis, Kind

NOTHING = -1  # in place of the class of an object or a detection, where there is none


def confusions(
    matches: Matches, diagnosis: Diagnosis, score_thr: float
) -> dict[tuple[int, int], int]:
    """Count each (labelled, detected) pair of classes above `score_thr`, the most frequent first.

    An object may be counted twice. Non-maximum suppression works within a class, so a model that
    confuses two classes gives a box of each. One-to-one matching would hide that mix-up.
    """
    objects, found = matches.objects, matches.found
    kept = (found.scores > score_thr) & (matches.right | matches.wrong)
    gt_inds = np.where(diagnosis.kinds == Kind.WRONG_CLASS, diagnosis.gt_inds, matches.assigned_gt)[
        kept
    ]
    undetected = ~objects.crowd
    undetected[gt_inds[gt_inds >= 0]] = False
    labelled = np.append(lookup(objects.labels, gt_inds, NOTHING), objects.labels[undetected])
    detected = np.append(found.labels[kept], np.full(undetected.sum(), NOTHING))
    cells = Counter(zip(labelled.tolist(), detected.tolist(), strict=True))
    return {cell: cells[cell] for cell in sorted(cells, key=lambda cell: (-cells[cell], cell))}
