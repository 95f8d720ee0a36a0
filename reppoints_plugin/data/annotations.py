"""The one reader of COCO JSON. Training, scoring and checking all see what it returns."""

import hashlib
import math
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import UserError
from .boxes import check_convention, clean_boxes
from .classes import match_classes, read_categories
from .notes import Note, note
from .records import (
    Id,
    Record,
    bad_field,
    id_key,
    load_records,
    required,
    to_flag,
    to_number,
)

VALIDATION_SHARE = 0.2
_SPLIT_SEED = b"reppoints"


class ImageEntry(NamedTuple):
    id: Id
    file_name: str  # with forward slashes
    size: tuple[int, int] | None  # (width, height), when the file states it

    @property
    def name(self) -> str:
        """The file name without its folders."""
        return unicodedata.normalize("NFC", self.file_name.rpartition("/")[2])


class Objects(NamedTuple):
    """N labelled objects, as columns."""

    images: np.ndarray  # (N,) places in `Annotations.images`, ascending
    labels: np.ndarray  # (N,) places in `Annotations.classes`
    boxes: np.ndarray  # (N, 4), as (x1, y1, x2, y2) in pixels
    areas: np.ndarray  # (N,) as stated, which in official COCO is the mask's; else the box's
    crowd: np.ndarray  # (N,) true for a region that is neither learned nor scored

    def take(self, selection: np.ndarray | slice) -> "Objects":
        return Objects(*(column[selection] for column in self))


@dataclass(frozen=True, eq=False)
class Annotations:
    """A normalised file. Images are sorted by name and objects by place, whatever their ids."""

    path: Path
    classes: tuple[str, ...]
    category_ids: tuple[Id | None, ...]  # the file's id for each class, if it has the class
    images: tuple[ImageEntry, ...]
    objects: Objects
    notes: tuple[Note, ...]  # on the whole file, also when this is a part of it

    def objects_in(self, image: int) -> Objects:
        start, stop = self.objects.images.searchsorted([image, image + 1])
        return self.objects.take(slice(start, stop))

    def class_counts(self) -> np.ndarray:
        """The number of objects of each class, without crowds."""
        return np.bincount(self.objects.labels[~self.objects.crowd], minlength=len(self.classes))

    def require_objects(self) -> None:
        """Refuse data that has nothing to learn from or to score."""
        if not self.objects.crowd.all():
            return
        if len(self.objects.crowd):
            raise UserError(
                f"{self.path}: every annotation is a crowd or is marked 'ignore', and those are "
                "neither learned nor scored. Set 'iscrowd' to 0 on single objects."
            )
        findings = "".join(f"; {finding}" for finding in self.notes)
        raise UserError(
            f"{self.path}: there are no annotations to use{findings}. "
            "Export the labels with their boxes."
        )


def read_annotations(
    path: str | Path, classes: Sequence[str] | None = None, part: str | None = None
) -> Annotations:
    """Read a file, once for each process.

    Args:
        path: A COCO JSON file.
        classes: A model's classes, which the file's are matched to by name. Objects of other
            classes are left out. By default, the file's own in the order of their ids.
        part: 'train' or 'val', for that side of a fixed split of the file's images.
    """
    path = Path(path).absolute()
    if part not in (None, "train", "val"):
        raise UserError(f"{path}: part={part!r} is unknown. Use 'train', 'val' or None.")
    try:
        status = path.stat()
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}. Check the annotation file's path.") from None
    whole = _read(path, (status.st_ino, status.st_size, status.st_mtime_ns))
    chosen = whole if part is None else _part(whole, part)
    if classes is None:
        return chosen
    labels = match_classes(path, whole.classes, classes)
    return replace(
        _relabel(chosen, classes, labels),
        notes=(*whole.notes, *_match_notes(whole, classes, labels)),
    )


@lru_cache(maxsize=8)
def _read(path: Path, _version: tuple[int, ...]) -> Annotations:
    records = load_records(path)
    images, notes = _read_images(path, records.images)
    category_keys = [id_key(record.get("category_id")) for record in records.annotations]
    categories = read_categories(path, records.categories, Counter(category_keys))

    labels = np.array([categories.labels.get(key, -1) for key in category_keys], dtype=np.int64)
    if (labels < 0).any():
        # Not dropped: ids that are off by one would train every class under another's name.
        first = int(labels.argmin())
        wanted = "the id of one of the 'categories'"
        raise bad_field(
            path, "annotations", first, records.annotations[first], "category_id", wanted
        )
    objects, object_notes = _read_objects(path, records.annotations, images, labels)

    name_ranks = np.argsort(np.argsort(categories.names))
    order = np.lexsort((name_ranks[objects.labels], *objects.boxes.T, objects.images))
    objects = objects.take(order)
    for column in objects:
        column.flags.writeable = False  # Every caller shares them.
    notes += categories.notes + object_notes
    return Annotations(path, categories.names, categories.ids, images, objects, tuple(notes))


def _read_images(path: Path, records: list[Record]) -> tuple[tuple[ImageEntry, ...], list[Note]]:
    by_key: dict[str, ImageEntry] = {}
    repeated = []
    for position, record in enumerate(records):
        image_id = required(path, "images", position, record, "id")
        file_name = str(required(path, "images", position, record, "file_name"))
        width, height = (_side(path, position, record, key) for key in ("width", "height"))
        size = (width, height) if width and height else None
        image = ImageEntry(image_id, file_name.strip().replace("\\", "/"), size)
        first = by_key.setdefault(id_key(image_id), image)
        if first[1:] != image[1:]:
            raise UserError(
                f"{path}: two images, {first.file_name} and {image.file_name}, share the id "
                f"{image_id}, so their labels cannot be told apart. Give each its own id."
            )
        if first is not image:
            repeated.append(image.file_name)
    if not by_key:
        raise UserError(f"{path}: it lists no images. Export the labels again.")

    images = tuple(sorted(by_key.values(), key=lambda image: (image.name, image.file_name)))
    uses = Counter(image.file_name for image in images)
    return images, (
        note("images listed twice, merged", repeated)
        + note("files listed under several ids, kept apart", [n for n in uses if uses[n] > 1])
        + note("images with no stated size", [i.file_name for i in images if i.size is None])
    )


def _side(path: Path, position: int, record: Record, key: str) -> int:
    """An image's width or height, or 0 when it is not stated."""
    side = to_number(record.get(key) or 0)
    if not 0 <= side < 2**31:
        raise bad_field(path, "images", position, record, key, "a number of pixels")
    return round(side)


def _read_objects(
    path: Path, records: list[Record], images: Sequence[ImageEntry], labels: np.ndarray
) -> tuple[Objects, list[Note]]:
    places = {id_key(image.id): place for place, image in enumerate(images)}
    owners = np.array([places.get(id_key(r.get("image_id")), -1) for r in records], dtype=np.int64)
    listed = owners >= 0
    strays = [
        f"image_id {required(path, 'annotations', row, records[row], 'image_id')}"
        for row in np.flatnonzero(~listed).tolist()
    ]
    boxes = _read_boxes(path, records)
    areas = np.array([to_number(record.get("area", 0)) for record in records])
    crowd = _read_flags(path, records, "iscrowd") | _read_flags(path, records, "ignore")
    stated = Objects(owners, labels, boxes, areas, crowd).take(listed)

    limits = np.array([image.size or (math.inf, math.inf) for image in images])[stated.images]
    check_convention(path, stated.boxes, stated.areas, limits)
    clean = clean_boxes(stated.boxes, limits)
    box_areas = (clean.corners[:, 2:] - clean.corners[:, :2]).prod(axis=1)
    has_area = np.isfinite(stated.areas) & (stated.areas > 0)
    areas = np.where(has_area, stated.areas, box_areas)
    areas = np.where(clean.clipped, np.minimum(areas, box_areas), areas)
    kept = ~(clean.empty | clean.outside)

    notes = note("annotations of images that are not listed, dropped", strays)
    for what, mask in (
        ("boxes of zero size dropped", clean.empty),
        ("boxes outside their image dropped", clean.outside),
        ("boxes clipped to their image", clean.clipped),
        ("boxes with a negative width or height turned round", clean.backwards),
        ("areas taken from the box", kept & ~has_area),
    ):
        notes += note(what, [images[place].file_name for place in stated.images[mask]])
    return stated._replace(boxes=clean.corners, areas=areas).take(kept), notes


def _read_boxes(path: Path, records: list[Record]) -> np.ndarray:
    unreadable = [math.nan] * 4
    rows = (record.get("bbox") for record in records)
    values = (
        v for row in rows for v in (row if type(row) is list and len(row) == 4 else unreadable)
    )
    boxes = np.fromiter(map(to_number, values), dtype=np.float64).reshape(-1, 4)
    readable = np.isfinite(boxes).all(axis=1)
    if not readable.all():
        first = int(readable.argmin())
        raise bad_field(path, "annotations", first, records[first], "bbox", "[x, y, width, height]")
    return boxes


def _read_flags(path: Path, records: list[Record], key: str) -> np.ndarray:
    flags = [to_flag(record.get(key)) for record in records]
    if None in flags:
        first = flags.index(None)
        raise bad_field(path, "annotations", first, records[first], key, "0 or 1")
    return np.array(flags, dtype=bool)


def _part(whole: Annotations, part: str) -> Annotations:
    """One side of a split that is drawn from file names, so that ids and order cannot move it."""
    whole.require_objects()
    images, objects = whole.images, whole.objects
    labelled = {images[place].file_name for place in np.unique(objects.images[~objects.crowd])}
    if len(labelled) < 2:
        raise UserError(
            f"{whole.path}: only one image has objects, which is too few to divide into "
            "training and validation. Label more images, or add a validation file."
        )
    lots = {
        image.file_name: hashlib.sha256(_SPLIT_SEED + ascii(image.name).encode()).digest()
        for image in images
    }
    # Images with and without objects are drawn apart, so that both sides have objects.
    held_out: set[str] = set()
    for names, least in ((labelled, 1), (lots.keys() - labelled, 0)):
        drawn = sorted(names, key=lambda name: (lots[name], name))
        held_out.update(drawn[: max(least, round(VALIDATION_SHARE * len(drawn)))])

    chosen = np.array([(image.file_name in held_out) == (part == "val") for image in images])
    objects = objects.take(chosen[objects.images])
    return replace(
        whole,
        images=tuple(images[place] for place in np.flatnonzero(chosen)),
        objects=objects._replace(images=(chosen.cumsum() - 1)[objects.images]),
    )


def _relabel(data: Annotations, classes: Sequence[str], labels: list[int]) -> Annotations:
    ids = dict(zip(labels, data.category_ids, strict=True))
    objects = data.objects._replace(labels=np.array(labels)[data.objects.labels])
    return replace(
        data,
        classes=tuple(classes),
        category_ids=tuple(ids.get(label) for label in range(len(classes))),
        objects=objects.take(objects.labels >= 0),
    )


def _match_notes(whole: Annotations, classes: Sequence[str], labels: list[int]) -> list[Note]:
    rows = list(zip(whole.classes, labels, whole.class_counts(), strict=True))
    respelt = [f"{n!r} as {classes[i]!r}" for n, i, _ in rows if i >= 0 and n != classes[i]]
    unknown = [f"{name!r}: {count}" for name, i, count in rows if i < 0 and count]
    notes = note("class names matched to another spelling", respelt)
    if unknown:  # All of them are named: this is data that the model never sees.
        notes.append(Note("classes that the model lacks, left out", len(unknown), tuple(unknown)))
    return notes
