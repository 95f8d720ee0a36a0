"""AP50 as DOTA's development kit computes it, so that figures compare with those of papers."""

import numpy as np

from ..data.annotations import Objects
from .coco_ap import curves
from .matching import FOUND_IOU, ScoredBoxes, best_of_each, overlaps

# As in the kit, rounding puts three of these a little above 0.3, 0.6 and 0.7.
_RECALL_LEVELS = np.arange(11) * 0.1


def dota_ap50(objects: Objects, found: ScoredBoxes, num_classes: int) -> float:
    """The mean, over the classes that have objects, of Pascal VOC's 11-point AP.

    Unlike in COCO, every detection is scored, and each tries only the object with its highest IoU,
    which must be above 0.5. If a better detection has found that object, this one is a false
    positive. If the object is "difficult" (read as a crowd), the detection does not count.
    """
    found = found.take(np.lexsort((-found.scores, found.labels)))
    plain = objects._replace(crowd=np.zeros_like(objects.crowd))  # for the usual IoU with each
    pairs = overlaps(found, plain, np.nextafter(FOUND_IOU, 1), same_class=True)
    pairs = pairs.take(best_of_each(pairs.det_inds, pairs.ious))
    right, counted = np.zeros(len(found.scores), bool), np.ones(len(found.scores), bool)
    right[pairs.det_inds[np.unique(pairs.gt_inds, return_index=True)[1]]] = True
    counted[pairs.det_inds] = ~objects.crowd[pairs.gt_inds]
    totals = np.bincount(objects.labels[~objects.crowd], minlength=num_classes)
    by_class = curves(found.labels[counted], right[counted], totals, _RECALL_LEVELS).ap()
    return round(float(np.nanmean(by_class)), 12)
