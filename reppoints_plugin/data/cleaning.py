"""From labels as a format states them to clean ones. Every change is counted in a note."""

import math
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import UserError
from .annotations import Annotations, ImageEntry, Objects
from .classes import tidy
from .formats.base import Stated
from .notes import Note, listing, note
from .records import Id

# Coordinates are stored rounded, so an honest box can end this many pixels outside its image.
_ROUNDING = 0.05


class CleanBoxes(NamedTuple):
    """N boxes. Every field but `corners` is a mask of shape (N,)."""

    corners: np.ndarray  # (N, 4), as (x1, y1, x2, y2)
    empty: np.ndarray
    outside: np.ndarray
    clipped: np.ndarray
    backwards: np.ndarray  # had a negative width or height


def clean(path: Path, stated: Stated) -> Annotations:
    """Merge equal class names, mend or drop boxes, and put everything in a fixed order."""
    if not stated.images:
        raise UserError(f"{path}: it lists no images. Export the labels again.")
    ids_used = Counter(image.id for image in stated.images)
    if repeated := [str(key) for key, count in ids_used.items() if count > 1]:
        raise UserError(f"{path}: {listing(repeated)} is labelled twice. Keep one of each.")
    classes, ids, new_labels, notes = _merge_classes(stated)
    order = sorted(range(len(stated.images)), key=lambda i: _by_name(stated.images[i]))
    images = tuple(stated.images[index] for index in order)
    objects = stated.objects._replace(
        images=np.argsort(order)[stated.objects.images], labels=new_labels[stated.objects.labels]
    )
    objects, box_notes = _clean_objects(path, objects, images)

    name_ranks = np.argsort(np.argsort(classes))
    keys = name_ranks[objects.labels], *objects.boxes.T, objects.images
    objects = objects.take(np.lexsort(keys))
    for column in objects:
        column.flags.writeable = False  # Every caller shares them.
    uses = Counter(image.file_name for image in images)
    notes += note("images labelled several times, kept apart", [n for n in uses if uses[n] > 1])
    notes += note("images with no stated size", [i.file_name for i in images if i.size is None])
    return Annotations(path, classes, ids, images, objects, (*stated.notes, *notes, *box_notes))


def clean_boxes(boxes: np.ndarray, limits: np.ndarray) -> CleanBoxes:
    """Order the corners of (N, 4) boxes, and clip each to its image's (width, height)."""
    start, end = boxes[:, :2], boxes[:, 2:]
    ordered = np.hstack([np.minimum(start, end), np.maximum(start, end)])
    corners = ordered.clip(0, np.tile(limits, 2))
    empty = (start == end).any(axis=1)
    visible = (corners[:, 2:] > corners[:, :2]).all(axis=1)
    return CleanBoxes(
        corners=corners,
        empty=empty,
        outside=~visible & ~empty,
        clipped=visible & (np.abs(corners - ordered) > _ROUNDING).any(axis=1),
        backwards=visible & ((end - start).min(axis=1) < 0),
    )


def _by_name(image: ImageEntry) -> tuple[str, str]:
    return image.name, image.file_name


def _merge_classes(
    stated: Stated,
) -> tuple[tuple[str, ...], tuple[Id, ...], np.ndarray, list[Note]]:
    """The distinct names, the most used id of each, and the new label for each stated one."""
    labels_by_name = defaultdict(list)
    for label, (_, name) in enumerate(stated.categories):
        labels_by_name[tidy(name)].append(label)
    uses = np.bincount(stated.objects.labels, minlength=len(stated.categories))
    new_labels = np.zeros(len(stated.categories), dtype=np.int64)
    ids = []
    for new_label, labels in enumerate(labels_by_name.values()):
        new_labels[labels] = new_label
        most_used = labels[uses[labels].argmax()]
        ids.append(stated.categories[most_used][0])
    merged = [repr(name) for name, labels in labels_by_name.items() if len(labels) > 1]
    return tuple(labels_by_name), tuple(ids), new_labels, note("names listed twice, merged", merged)


def _clean_objects(
    path: Path, objects: Objects, images: tuple[ImageEntry, ...]
) -> tuple[Objects, list[Note]]:
    limits = np.array([image.size or (math.inf, math.inf) for image in images])[objects.images]
    boxes = clean_boxes(objects.boxes, limits)
    sized = objects.boxes[~boxes.empty]
    if len(sized) and (np.abs(sized) < 2).all(axis=1).mean() >= 0.95:
        raise UserError(
            f"{path}: the boxes look like 0-1 fractions of the image; the first has the corners "
            f"{sized[0].round(4).tolist()}. Multiply them by the image's size."
        )
    box_areas = (boxes.corners[:, 2:] - boxes.corners[:, :2]).prod(axis=1)
    has_area = np.isfinite(objects.areas) & (objects.areas > 0)
    areas = np.where(has_area, objects.areas, box_areas)
    areas = np.where(boxes.clipped, np.minimum(areas, box_areas), areas)

    notes = []
    for what, mask in (
        ("boxes of zero size dropped", boxes.empty),
        ("boxes outside their image dropped", boxes.outside),
        ("boxes clipped to their image", boxes.clipped),
        ("boxes with a negative width or height turned round", boxes.backwards),
    ):
        notes += note(what, [images[index].file_name for index in objects.images[mask]])
    kept = ~(boxes.empty | boxes.outside)
    return objects._replace(boxes=boxes.corners, areas=areas).take(kept), notes
