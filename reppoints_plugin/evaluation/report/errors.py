"""Every false positive and false negative at the score threshold, and the CSV file of them."""

import csv
import io
import re
from typing import NamedTuple

import numpy as np

from ... import geometry
from ...data.annotations import Annotations
from ..matching import FOUND_IOU, Matches, best_of_each, overlaps
from ..tide import BACKGROUND_IOU, Diagnosis, Kind

COLUMNS = ["image", "error", "kind", "labelled_as", "detected_as", "score", "iou", "check_label"]
COLUMNS += ["x1", "y1", "x2", "y2"]
# Where a spreadsheet would start a formula (some start a new cell at a semicolon), or read a whole
# name as a number or a date. An apostrophe there keeps it text; a leading one is doubled.
_NOT_TEXT = re.compile(r"(?:^|(?<=[;\t\r\n]))(?=\s*[-=+@])|^(?='|[\W_]*\d[\W\deE]*$)")


class Error(NamedTuple):
    """A wrong detection, or an object that was not found. Either may have the other near it."""

    is_miss: bool
    kind: str
    image: int  # an index into `Annotations.images`
    det_ind: int  # an index into `Matches.found`, or -1
    gt_ind: int  # an index into `Matches.objects`, or -1
    iou: float = 0
    check_label: bool = False  # whether the label may be what is wrong


def list_errors(
    matches: Matches, diagnosis: Diagnosis, score_thr: float, confident: float
) -> list[Error]:
    """The false positives by falling score, and then the false negatives by falling size.

    A label is worth a check if a false positive scores at least `confident`, unless that detection
    fits an object, or is near one of its class, that another detection has found.
    """
    found, objects, kept = matches.found, matches.objects, matches.found.scores > score_thr
    missed = ~objects.crowd
    missed[matches.assigned_gt[matches.right & kept]] = False
    wrong, misses, errors = np.flatnonzero(matches.wrong & kept), np.flatnonzero(missed), []
    for det in wrong[(-found.scores[wrong]).argsort(kind="stable")].tolist():
        kind, gt, iou = Kind(diagnosis.kinds[det]), diagnosis.gt_inds[det], diagnosis.ious[det]
        has_no_label = kind in (Kind.BACKGROUND, Kind.WRONG_CLASS_AND_BOX)
        check = found.scores[det] >= confident and (has_no_label or missed[gt])
        errors.append(Error(False, kind.name.lower(), found.images[det], det, gt, iou, check))
    misses = misses[(-geometry.areas(objects.boxes[misses])).argsort(kind="stable")]
    return errors + _explain_misses(matches, misses, kept)


def _explain_misses(matches: Matches, misses: np.ndarray, kept: np.ndarray) -> list[Error]:
    """Pair each missed object with the detection, of any score, that best shows what happened."""
    found, objects = matches.found, matches.objects.take(misses)
    pairs = overlaps(found, objects, BACKGROUND_IOU, same_class=False)
    # The correct box of a neighbour says nothing about this object, unless it fits both.
    dets, places, ious = pairs.take((pairs.ious >= FOUND_IOU) | ~matches.right[pairs.det_inds])
    fits, same, shown = ious >= FOUND_IOU, found.labels[dets] == objects.labels[places], kept[dets]
    cases = fits & same & shown, fits & same, fits, same
    kinds = np.select(cases, ["shared_box", "low_score", "wrong_class", "poor_box"], "")
    # Prefer a box that the user sees at the threshold, and then one that fits the object.
    priority = 8 * (shown & fits) + 4 * (shown & same) + 2 * fits + ious * found.scores[dets]
    rows = zip(objects.images, misses, strict=True)
    errors = [Error(True, "not_detected", image, -1, gt) for image, gt in rows]
    for i in best_of_each(places, priority):
        kind = str(kinds[i]) or "wrong_class_and_box"
        errors[places[i]] = errors[places[i]]._replace(kind=kind, det_ind=dets[i], iou=ious[i])
    return errors


def describe(data: Annotations, matches: Matches, error: Error) -> dict[str, str | float]:
    """The values of `COLUMNS`. One that does not apply is empty."""
    found, objects, det, gt = matches.found, matches.objects, error.det_ind, error.gt_ind
    box = geometry.hulls(objects.boxes[gt] if error.is_miss else found.boxes[det])
    values = (
        data.paths[error.image] or data.images[error.image].file_name,
        "false_negative" if error.is_miss else "false_positive",
        error.kind,
        data.classes[objects.labels[gt]] if gt >= 0 else "",
        data.classes[found.labels[det]] if det >= 0 else "",
        round(float(found.scores[det]), 3) if det >= 0 else "",
        round(float(error.iou), 3) or "",
        "yes" if error.check_label else "",
    )
    return dict(zip(COLUMNS, (*values, *map(round, box.tolist())), strict=True))


def as_csv(data: Annotations, matches: Matches, errors: list[Error]) -> bytes:
    """One row for each error, in UTF-8 with the byte order mark that Excel needs."""
    writer = csv.writer(text := io.StringIO())
    writer.writerow(COLUMNS)
    for error in errors:
        cells = describe(data, matches, error).values()
        writer.writerow(_NOT_TEXT.sub("'", c) if isinstance(c, str) else c for c in cells)
    return text.getvalue().encode("utf-8-sig", errors="backslashreplace")
