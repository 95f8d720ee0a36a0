"""Why detections are wrong, and what each kind of error costs.

The kinds and their fixes are those of Bolya, Foley, Hays and Hoffman, "TIDE: A General Toolbox
for Identifying Object Detection Errors" (ECCV 2020), with its default thresholds of IoU.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from .coco_ap import curves
from .matching import FOUND_IOU, Matches, Pairs, best_of_each, overlaps

BACKGROUND_IOU = 0.1


class Kind(IntEnum):
    """TIDE's Cls, Loc, Both, Dupe, Bkg and Miss."""

    WRONG_CLASS = 0  # IoU of 0.5 or more with an object of another class
    POOR_BOX = 1  # IoU from 0.1 to 0.5 with an object of its class
    WRONG_CLASS_AND_BOX = 2  # IoU from 0.1 to 0.5 with an object of another class
    DUPLICATE = 3  # on an object that a better detection has found
    BACKGROUND = 4  # IoU of at most 0.1 with every object
    MISSED = 5  # an object that is not found, and has no WRONG_CLASS or POOR_BOX error on it


_FIXABLE = Kind.WRONG_CLASS, Kind.POOR_BOX


class Diagnosis(NamedTuple):
    """What is wrong with each of N detections and G objects."""

    kinds: np.ndarray  # (N,) a `Kind`, or -1 for a detection that is not wrong
    gt_inds: np.ndarray  # (N,) the object that a wrong detection is on or near, or -1
    ious: np.ndarray  # (N,) its IoU with that object
    unfound: np.ndarray  # (G,) true for an object that no detection has found
    missed: np.ndarray  # (G,) true for those of them that are `Kind.MISSED`

    def counts(self) -> dict[Kind, int]:
        counts = {kind: int((self.kinds == kind).sum()) for kind in Kind}
        return counts | {Kind.MISSED: int(self.missed.sum())}


def diagnose(matches: Matches) -> Diagnosis:
    """Give every wrong detection one kind of error, and find the missed objects."""
    objects, found = matches.objects, matches.found
    pairs = overlaps(found, objects, BACKGROUND_IOU, same_class=False)
    pairs = pairs.take(matches.wrong[pairs.det_inds] & ~objects.crowd[pairs.gt_inds])
    same_class = found.labels[pairs.det_inds] == objects.labels[pairs.gt_inds]
    own, other = _closest(pairs.take(same_class)), _closest(pairs.take(~same_class))

    kinds = np.where(matches.wrong, Kind.BACKGROUND, -1)
    gt_inds, ious = np.full(len(kinds), -1), np.zeros(len(kinds))
    # Where several kinds fit a detection, the last one in this list wins.
    for kind, fitting in (
        (Kind.WRONG_CLASS_AND_BOX, other.take(other.ious > BACKGROUND_IOU)),
        (Kind.DUPLICATE, own.take(own.ious > FOUND_IOU)),
        (Kind.WRONG_CLASS, other.take(other.ious >= FOUND_IOU)),
        (Kind.POOR_BOX, own.take(own.ious <= FOUND_IOU)),
    ):
        kinds[fitting.det_inds] = kind
        gt_inds[fitting.det_inds], ious[fitting.det_inds] = fitting.gt_inds, fitting.ious

    unfound = ~objects.crowd
    unfound[matches.assigned_gt[matches.right]] = False
    missed = unfound.copy()
    missed[gt_inds[np.isin(kinds, _FIXABLE)]] = False
    return Diagnosis(kinds, gt_inds, ious, unfound, missed)


def ap_lost(matches: Matches, diagnosis: Diagnosis) -> dict[Kind, float]:
    """How much AP50 would rise if the errors of one kind, and no others, were fixed.

    The best WRONG_CLASS or POOR_BOX error on an object that is not found becomes correct. Other
    wrong detections and missed objects are removed. As in COCO, a class with no objects is left out
    of the mean; TIDE's toolbox scores it 0.
    """
    objects, found, totals = matches.objects, matches.found, matches.totals
    fixable = np.flatnonzero(np.isin(diagnosis.kinds, _FIXABLE))
    fixable = fixable[diagnosis.unfound[diagnosis.gt_inds[fixable]]]
    rescued = fixable[best_of_each(diagnosis.gt_inds[fixable], found.scores[fixable])]
    counted = matches.right | matches.wrong
    before = _mean_ap(found.labels[counted], matches.right[counted], totals)

    lost = {}
    for kind in Kind:
        fixed = rescued[diagnosis.kinds[rescued] == kind]
        labels, right = found.labels.copy(), matches.right.copy()
        labels[fixed], right[fixed] = objects.labels[diagnosis.gt_inds[fixed]], True
        kept = np.flatnonzero(right | (matches.wrong & (diagnosis.kinds != kind)))
        left = totals
        if kind == Kind.WRONG_CLASS:  # The fixed detections join other classes.
            kept = kept[np.lexsort((-found.scores[kept], labels[kept]))]
        elif kind == Kind.MISSED:
            left = totals - np.bincount(objects.labels[diagnosis.missed], minlength=len(totals))
        lost[kind] = max(_mean_ap(labels[kept], right[kept], left) - before, 0.0)
    return lost


def _closest(pairs: Pairs) -> Pairs:
    return pairs.take(best_of_each(pairs.det_inds, pairs.ious))


def _mean_ap(labels: np.ndarray, right: np.ndarray, totals: np.ndarray) -> float:
    # With no object left to find, nothing is lost.
    return float(np.nanmean(curves(labels, right, totals).ap())) if totals.any() else 1.0
