"""Which errors the report shows, and what it says of each."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ... import geometry
from ..matching import Matches, best_of_each, lookup, ranks_within
from ..tide import Diagnosis, Kind

GALLERY_SIZE = 12

_FALSE_ALARM = {
    Kind.CLASS: "labelled {label}",
    Kind.LOCATION: "IoU {iou:.2f} with the label",
    Kind.BOTH: "IoU {iou:.2f} with {label}",
    Kind.DUPLICATE: "a second box on one object",
    Kind.BACKGROUND: "nothing is labelled here",
}
_SUSPECT = {
    Kind.CLASS: "Wrong class? It is labelled {label}",
    Kind.LOCATION: "Wrong box? IoU {iou:.2f} with the label",
    Kind.BOTH: "Missing label?",
    Kind.BACKGROUND: "Missing label?",
}


class Example(NamedTuple):
    image: int  # an index into `Annotations.images`
    det_ind: int  # an index into `Matches.found`, or -1
    gt_ind: int  # an index into `Matches.objects`, or -1
    subject: str
    remark: str


class Gallery(NamedTuple):
    total: int  # of which `examples` are the worst that no earlier gallery shows
    examples: list[Example]


class Galleries(NamedTuple):
    suspects: Gallery
    misses: Gallery
    false_alarms: Gallery


def choose_examples(
    classes: Sequence[str], matches: Matches, diagnosis: Diagnosis, score_thr: float
) -> Galleries:
    """The likely label mistakes, and the worst misses and false alarms at `score_thr`."""
    found, objects = matches.found, matches.objects

    def of_detection(det_ind: int, remarks: dict[Kind, str]) -> Example:
        gt_ind = diagnosis.gt_inds[det_ind]
        label = classes[objects.labels[gt_ind]] if gt_ind >= 0 else ""
        remark = remarks[diagnosis.kinds[det_ind]].format(label=label, iou=diagnosis.ious[det_ind])
        subject = f"{classes[found.labels[det_ind]]} {found.scores[det_ind]:.2f}"
        return Example(found.images[det_ind], det_ind, gt_ind, subject, remark)

    kept = found.scores > score_thr
    misses = ~objects.crowd
    misses[matches.assigned_gt[matches.right & kept]] = False
    alarms = np.flatnonzero(matches.wrong & kept)
    alarms = alarms[(-found.scores[alarms]).argsort(kind="stable")]
    suspects = alarms[_is_suspect(matches, diagnosis, misses)[alarms]]
    shown = _varied(suspects, found.images)
    other_alarms = _varied(alarms[~np.isin(alarms, shown)], found.images)
    other_misses = np.setdiff1d(np.flatnonzero(misses), diagnosis.gt_inds[shown])
    return Galleries(
        Gallery(len(suspects), [of_detection(i, _SUSPECT) for i in shown]),
        Gallery(int(misses.sum()), _worst_misses(classes, matches, diagnosis, other_misses)),
        Gallery(len(alarms), [of_detection(i, _FALSE_ALARM) for i in other_alarms]),
    )


def _is_suspect(matches: Matches, diagnosis: Diagnosis, misses: np.ndarray) -> np.ndarray:
    """False positives that suggest a wrong label: they score like the median true positive."""
    scores = matches.found.scores
    sure = scores >= (np.median(scores[matches.right]) if matches.right.any() else np.inf)
    unlabelled = np.isin(diagnosis.kinds, (Kind.BACKGROUND, Kind.BOTH))
    return sure & (unlabelled | lookup(misses, diagnosis.gt_inds, False))


def _worst_misses(
    classes: Sequence[str], matches: Matches, diagnosis: Diagnosis, misses: np.ndarray
) -> list[Example]:
    """Objects with no detection near them come first, by falling size. Others follow by score."""
    found, objects = matches.found, matches.objects
    # Each object's own detection, or else the best wrong one that points at it.
    det_inds = np.full(len(objects.labels), -1)
    near = np.flatnonzero(np.isin(diagnosis.kinds, (Kind.CLASS, Kind.LOCATION)))
    near = near[best_of_each(diagnosis.gt_inds[near], found.scores[near])]
    det_inds[diagnosis.gt_inds[near]] = near
    det_inds[matches.assigned_gt[matches.right]] = np.flatnonzero(matches.right)
    scores = np.where(diagnosis.unfound, 0, lookup(found.scores, det_inds, 0))

    order = np.lexsort((-geometry.areas(objects.boxes), scores, ~diagnosis.missed))
    order = order[np.isin(order, misses)]
    examples = []
    for gt_ind in _varied(order, objects.images):
        det_ind = det_inds[gt_ind]
        if det_ind < 0:
            remark = "not detected"
        elif matches.right[det_ind]:
            remark = f"scored only {found.scores[det_ind]:.2f}"
        elif diagnosis.kinds[det_ind] == Kind.CLASS:
            remark = f"taken for {classes[found.labels[det_ind]]} {found.scores[det_ind]:.2f}"
        else:
            remark = f"detected at IoU {diagnosis.ious[det_ind]:.2f}"
        subject = classes[objects.labels[gt_ind]]
        examples.append(Example(objects.images[gt_ind], det_ind, gt_ind, subject, remark))
    return examples


def _varied(worst_first: np.ndarray, images: np.ndarray) -> np.ndarray:
    """Choose a gallery's examples. An image is used twice only if there are too few images."""
    chosen = ranks_within(images[worst_first]).argsort(kind="stable")[:GALLERY_SIZE]
    return worst_first[np.sort(chosen)]
