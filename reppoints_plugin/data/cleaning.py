"""Cleans the labels that a format has read. Every change is counted in a note."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from .. import geometry
from ..errors import UserError
from .annotations import Annotations, ImageEntry, Objects, Origin
from .classes import tidy
from .formats.base import ROTATED, Stated
from .notes import Note, listing, note
from .paths import locate_images
from .records import Id
from .verify import sizes_of

# Coordinates are stored rounded, so a correct box can end this many pixels outside its image.
_ROUNDING = 0.05


def clean(origin: Origin, stated: Stated, oriented: bool, locate: bool) -> Annotations:
    """Merge equal class names, repair or drop boxes, and put everything in a fixed order.

    With `locate`, also find the images, and read their sizes where the labels give none.
    """
    path = origin.ann_file
    if not stated.images:
        raise UserError(f"{path}: the labels list no images. Export them again.")
    ids_used = Counter(image.id for image in stated.images)
    if repeated := [str(key) for key, count in ids_used.items() if count > 1]:
        raise UserError(f"{path}: duplicate images: {listing(repeated)}. List each image once.")
    classes, ids, new_labels, notes = _merge_classes(stated)
    names = [(image.name, image.file_name) for image in stated.images]
    order = sorted(range(len(stated.images)), key=names.__getitem__)
    images = tuple(stated.images[index] for index in order)
    objects = stated.objects._replace(
        images=np.argsort(order)[stated.objects.images], labels=new_labels[stated.objects.labels]
    )
    sized = objects.boxes[(objects.boxes[:, :2] != objects.boxes[:, 2:]).all(axis=1)]
    if len(sized) and (np.abs(sized) < 2).all(axis=1).mean() >= 0.95:
        raise UserError(
            f"{path}: the boxes look like 0-1 fractions of the image. The first box has the "
            f"corners {sized[0].round(4).tolist()}. Multiply them by the image's size to get "
            "pixels."
        )
    if oriented:
        objects = objects._replace(boxes=_least_rectangles(objects.boxes, stated.outlines))
        stated = stated._replace(notes=[n for n in stated.notes if not n.what.endswith(ROTATED)])
    paths = locate_images(origin.image_dir, [image.file_name for image in images]) if locate else []
    objects, box_notes = repair_boxes(objects, _with_sizes(images, paths))

    name_ranks = np.argsort(np.argsort(classes))
    keys = name_ranks[objects.labels], *objects.boxes.T, objects.images
    objects = objects.take(np.lexsort(keys))
    for column in objects:
        column.flags.writeable = False  # Every caller shares them.
    uses = Counter(image.file_name for image in images)
    notes += note("images listed several times (all kept)", [n for n in uses if uses[n] > 1])
    notes += note("images with no stated size", [i.file_name for i in images if i.size is None])
    notes = [*stated.notes, *notes, *box_notes]
    return Annotations(path, classes, ids, images, objects, tuple(notes), tuple(paths), (origin,))


def _with_sizes(images: Sequence[ImageEntry], paths: list[str]) -> Sequence[ImageEntry]:
    if not paths or all(image.size for image in images):
        return images
    sizes = zip(images, sizes_of(paths), strict=True)
    return [image._replace(size=image.size or size) for image, size in sizes]


def _least_rectangles(boxes: np.ndarray, outlines: dict[int, np.ndarray]) -> np.ndarray:
    """Oriented boxes (N, 8): the smallest rectangle around each outline, or else the box itself."""
    corners = geometry.to_corners(boxes)
    for row, outline in outlines.items():
        reduced = outline if len(outline) == 8 else geometry.least_rectangle(outline.reshape(-1, 2))
        corners[row] = geometry.to_corners(reduced)
    # Rounding first takes away the noise of sines and cosines, so a right angle stays upright.
    blocks = np.array_split(corners.round(9), len(corners) // 50_000 + 1)  # to bound the memory
    return np.concatenate([geometry.enclose(block, oriented=True) for block in blocks])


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
    return (
        tuple(labels_by_name),
        tuple(ids),
        new_labels,
        note("names listed twice (merged)", merged),
    )


def repair_boxes(objects: Objects, images: Sequence[ImageEntry]) -> tuple[Objects, list[Note]]:
    """Order each box's corners, clip it to its image, and drop it if nothing is left.

    An oriented box is not clipped, as its part in the image is no rectangle.
    """
    limits = np.array([image.size or (math.inf, math.inf) for image in images])[objects.images]
    start, end = np.hsplit(geometry.hulls(objects.boxes), 2)
    ordered = np.hstack([np.minimum(start, end), np.maximum(start, end)])
    boxes = inside = ordered.clip(0, np.tile(limits, 2))
    if geometry.is_oriented(objects.boxes):
        boxes = ordered = objects.boxes
    box_areas = geometry.areas(boxes)
    empty = geometry.areas(ordered) == 0
    kept = geometry.share_inside(boxes, inside) > 1e-9
    clipped = kept & (np.abs(boxes - ordered) > _ROUNDING).any(axis=1)
    areas = np.where(np.isfinite(objects.areas) & (objects.areas > 0), objects.areas, box_areas)
    areas = np.where(clipped, np.minimum(areas, box_areas), areas)

    notes = []
    for what, mask in (
        ("boxes of zero size (dropped)", empty),
        ("boxes outside their image (dropped)", ~kept & ~empty),
        ("boxes clipped to their image", clipped),
        ("boxes with a negative width or height corrected", kept & (end < start).any(axis=1)),
    ):
        notes += note(what, [images[index].file_name for index in objects.images[mask]])
    return objects._replace(boxes=boxes, areas=areas).take(kept), notes
