"""COCO's greedy matching of detections to labelled objects, for all images and classes at once.

Only pairs of boxes that overlap are kept, so the time grows with the number of boxes, and not with
the number of images times the number of classes.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from .. import geometry
from ..data.annotations import Objects

FOUND_IOU = 0.5  # the IoU that a true positive needs, for the score threshold and in the report
_BLOCK = 2**16  # pairs whose IoU is computed at a time, which bounds memory


class ScoredBoxes(NamedTuple):
    """N detections in many images, as columns."""

    images: np.ndarray  # (N,) indices into `Annotations.images`
    labels: np.ndarray  # (N,) indices into `Annotations.classes`
    boxes: np.ndarray  # (N, 4) upright or (N, 8) oriented, in pixels
    scores: np.ndarray  # (N,)
    points: np.ndarray  # (N, K, 2); K is 0 for a model that has none

    def take(self, selection: np.ndarray | slice) -> "ScoredBoxes":
        return ScoredBoxes(*(column[selection] for column in self))


class Pairs(NamedTuple):
    """P pairs of a detection and an object that overlap, in the order of the detections."""

    det_inds: np.ndarray
    gt_inds: np.ndarray
    ious: np.ndarray  # with a crowd, the fraction of the detection that lies inside it

    def take(self, selection: np.ndarray | slice) -> "Pairs":
        return Pairs(*(column[selection] for column in self))


class Matches(NamedTuple):
    """Detections and labelled objects, and how they are matched at `FOUND_IOU`."""

    objects: Objects
    totals: np.ndarray  # (classes,) objects of each class, without crowds
    found: ScoredBoxes  # sorted by class, and then by falling score
    ranks: np.ndarray  # (N,) how many better detections of its class its image has
    assigned_gt: np.ndarray  # (N,) an index into `objects`, or -1
    right: np.ndarray  # (N,) true for a true positive
    wrong: np.ndarray  # (N,) true for a false positive; a detection on a crowd is neither


def match(objects: Objects, found: ScoredBoxes, num_classes: int, max_detections: int) -> Matches:
    """Rank and match `found`. Of two equal scores, the one that comes first counts as better."""
    order = np.lexsort((-found.scores, found.labels))
    ranks = ranks_within((found.images * num_classes + found.labels)[order])
    kept = ranks < max_detections
    found, ranks = found.take(order[kept]), ranks[kept]
    pairs = overlaps(found, objects, FOUND_IOU, same_class=True)
    (assigned_gt,) = assign(pairs, ranks, objects.crowd, objects.crowd, np.array([FOUND_IOU]))
    totals = np.bincount(objects.labels[~objects.crowd], minlength=num_classes)
    right = lookup(~objects.crowd, assigned_gt, False)
    return Matches(objects, totals, found, ranks, assigned_gt, right, wrong=assigned_gt < 0)


def overlaps(found: ScoredBoxes, objects: Objects, min_iou: float, same_class: bool) -> Pairs:
    """The pairs in one image whose exact IoU is at least `min_iou`, which must be above 0."""
    blocks = [Pairs(np.empty(0, int), np.empty(0, int), np.empty(0))]
    if len(found.boxes) == 0 or len(objects.boxes) == 0:
        return blocks[0]
    det_groups, gt_groups = found.images, objects.images
    if same_class:
        stride = max(found.labels.max(), objects.labels.max()) + 1
        det_groups = det_groups * stride + found.labels
        gt_groups = gt_groups * stride + objects.labels
    det_hulls, gt_hulls = geometry.hulls(found.boxes), geometry.hulls(objects.boxes)
    det_areas, gt_areas = geometry.areas(found.boxes), geometry.areas(objects.boxes)
    gt_order, firsts, counts = _neighbours(det_hulls, det_groups, gt_hulls, gt_groups)

    cuts = np.flatnonzero(np.diff(counts.cumsum() // _BLOCK)) + 1
    for start, stop in pairwise([0, *cuts, len(counts)]):
        sizes = counts[start:stop]
        det_inds = np.arange(start, stop).repeat(sizes)
        steps = np.arange(len(det_inds)) - (sizes.cumsum() - sizes).repeat(sizes)
        gt_inds = gt_order[firsts[det_inds] + steps]
        # Bounding boxes are quick to compare, and leave few pairs for the exact intersection.
        hulls = det_hulls.take(det_inds, axis=0), gt_hulls.take(gt_inds, axis=0)
        near = np.flatnonzero(geometry.intersections(*hulls))
        det_inds, gt_inds = det_inds[near], gt_inds[near]
        boxes = found.boxes.take(det_inds, axis=0), objects.boxes.take(gt_inds, axis=0)
        shared, own = geometry.intersections(*boxes), det_areas[det_inds]
        union = np.where(objects.crowd[gt_inds], own, own + gt_areas[gt_inds] - shared)
        ious = np.divide(shared, union, out=np.zeros(len(shared)), where=(shared > 0) & (own > 0))
        blocks.append(Pairs(det_inds, gt_inds, ious).take(np.flatnonzero(ious >= min_iou)))
    return Pairs(*map(np.concatenate, zip(*blocks, strict=True)))


def _neighbours(
    det_boxes: np.ndarray, det_groups: np.ndarray, gt_boxes: np.ndarray, gt_groups: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sort the objects by group and x, and find the range that each detection may overlap.

    Returns the order of the objects, and the start and the length of each detection's range.
    """
    # Groups are laid side by side along x, so that one search covers both group and position.
    low, high = gt_boxes[:, 0].min(), gt_boxes[:, 2].max()
    spacing = 2 * (high - low) + 1
    gt_left, gt_right = gt_boxes[:, ::2].T + gt_groups * spacing
    det_left, det_right = det_boxes[:, ::2].T.clip(low, high) + det_groups * spacing
    order = gt_left.argsort()
    firsts = np.maximum.accumulate(gt_right[order]).searchsorted(det_left, "left")
    stops = gt_left[order].searchsorted(det_right, "right")
    return order, firsts, (stops - firsts).clip(min=0)


def assign(
    pairs: Pairs, ranks: np.ndarray, crowd: np.ndarray, ignored: np.ndarray, min_ious: np.ndarray
) -> np.ndarray:
    """For T thresholds and N detections, the object that each takes, or -1: (T, N).

    Detections are matched in the order of their `ranks`; two of equal rank never overlap the same
    object. Each takes the free object with the highest IoU, the later one in a tie, and an
    `ignored` one only when no other is left. A `crowd` stays free.
    """
    assigned_gt = np.full((len(min_ious), len(ranks)), -1, dtype=np.int32)
    free = np.ones((len(crowd), len(min_ious)), dtype=bool)
    # Sort the pairs by detection, with each detection's preferred object last.
    keys = pairs.gt_inds, pairs.ious, ~ignored[pairs.gt_inds], pairs.det_inds
    pairs = pairs.take(np.lexsort((*keys, ranks[pairs.det_inds])))
    for start, stop in pairwise([*run_starts(ranks[pairs.det_inds]), len(pairs.ious)]):
        det_inds, gt_inds, ious = pairs.take(slice(start, stop))
        possible = free[gt_inds] & (ious[:, None] >= min_ious)
        rows = np.where(possible, np.arange(stop - start)[:, None], -1)
        choices = np.maximum.reduceat(rows, run_starts(det_inds))  # (detections, T)
        made = choices >= 0
        chosen, levels = choices[made], made.nonzero()[1]
        assigned_gt[levels, det_inds[chosen]] = gt_inds[chosen]
        free[gt_inds[chosen], levels] = crowd[gt_inds[chosen]]
    return assigned_gt


def lookup(values: np.ndarray, inds: np.ndarray, default: float) -> np.ndarray:
    """`values[inds]`, with `default` where the index is -1."""
    return np.append(values, default)[inds]


def run_starts(values: np.ndarray) -> np.ndarray:
    """Where each run of equal values starts. None may be negative."""
    return np.flatnonzero(np.diff(values, prepend=-1))


def ranks_within(groups: np.ndarray) -> np.ndarray:
    """For each row, how many earlier rows are in its group."""
    order = groups.argsort(kind="stable")
    starts = run_starts(groups[order])
    ranks = np.empty(len(groups), dtype=int)
    ranks[order] = np.arange(len(groups)) - starts.repeat(np.diff(starts, append=len(groups)))
    return ranks


def best_of_each(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each group that has rows, the row with the highest value; the first in a tie."""
    order = groups.argsort(kind="stable")
    starts = run_starts(groups[order])
    highest = np.maximum.reduceat(values[order], starts)
    best = order[values[order] == highest.repeat(np.diff(starts, append=len(groups)))]
    return best[run_starts(groups[best])]
