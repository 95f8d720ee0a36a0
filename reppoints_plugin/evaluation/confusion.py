"""The confusion matrix: which class each labelled object is detected as."""

from collections import Counter

import numpy as np

from .matching import Matches, lookup
from .tide import Diagnosis, Kind

NOTHING = -1

# The counts that are not 0, by the (labelled, detected) classes, the largest first. The first is
# `NOTHING` for detections on no object, and the second for objects under no detection.
Confusions = dict[tuple[int, int], int]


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
    cells = Counter(zip(labelled.tolist(), detected.tolist(), strict=True))
    return {cell: cells[cell] for cell in sorted(cells, key=lambda cell: (-cells[cell], cell))}
