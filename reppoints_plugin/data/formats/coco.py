"""COCO JSON: one file, with lists of images, annotations and categories that refer to ids."""

import json
import math
import os
import re
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pycocotools import mask as masks

from ...errors import UserError
from ...geometry import enclose, hulls, least_rectangle, mask_outline, rotate_box
from ..annotations import ImageEntry, Objects
from ..classes import tidy
from ..folder import Folder, role_of
from ..notes import Note, note
from ..records import Id, id_key, id_order, to_flag, to_number
from . import base
from .base import Found, Source, Stated
from .labelme import is_labelme

TITLE = "COCO JSON"
Record = dict[str, Any]
# Official COCO keeps the labels of its other tasks in the same folder.
_OTHER_TASKS = ("captions_", "image_info_", "panoptic_", "person_keypoints_", "stuff_")
# Searching a file's text for these is several times faster than parsing it.
_SECTION = re.compile(r'"(images|annotations)"\s*:\s*[\[{]')
_FILE_NAME = re.compile(r'"file_name"\s*:\s*("(?:[^"\\\0-\x1f]|\\["\\/]|\\u[0-9a-fA-F]{4})*")')


def find(folder: Folder) -> list[Found]:
    found = []
    for path in map(Path, folder.ending(".json")):
        is_given = path == folder.given
        if is_labelme(str(path)) or (path.name.startswith(_OTHER_TASKS) and not is_given):
            continue
        text = base.start_of(path, None)
        # An incomplete file may be a COCO file. Accept it, so that `read` explains the problem.
        is_cut = not text.rstrip().endswith(("}", "]")) and not folder.index.named(path.stem)
        if not (is_given or is_cut or (_SECTION.search(text) and text.lstrip()[0] != "[")):
            continue
        role = folder.role(path.parent, path.stem)
        if role is None and path.name == "_annotations.coco.json":  # one folder of Roboflow's
            role = role_of(folder.root.name) if folder.root.name.isalpha() else None
        names = json.loads(f"[{','.join(_FILE_NAME.findall(text))}]")
        stems = [os.path.splitext(base.image_name(name))[0] for name in names]
        image_dir = folder.image_dir(path, role, stems, path.stem.removeprefix("instances_"))
        found.append(Found(Source(path, image_dir), role))
    return found


def read(source: Source) -> Stated:
    path = source.path
    content = base.read_json(path, partial(_reduce_mask, bool(source.oriented)))
    if not isinstance(content, dict) or "images" not in content:
        raise UserError(
            f"{path}: the file is not COCO JSON, which is one object with 'images', 'annotations' "
            "and 'categories'. Export the labels as COCO JSON."
        )
    images, notes = _read_images(_Section(path, content, "images"))
    annotations = _Section(path, content, "annotations")
    categories, labels, category_notes = _read_categories(
        _Section(path, content, "categories"), annotations
    )
    objects, outlines, object_notes = _read_objects(annotations, images, labels)
    notes += category_notes + object_notes
    return Stated(images, categories, objects, notes, [str(path)], outlines)


def images_with_plain_boxes(path: Path) -> set[str]:
    """The ids of the images with a box that is neither marked as a crowd nor taken from a mask."""
    return {
        id_key(record.get("image_id"))
        for record in base.read_json(path, partial(_reduce_mask, False))["annotations"]
        if not (to_flag(record.get("iscrowd")) or "from_mask" in record)
    }


class _Section:
    """One of the file's lists. It may be absent, as 'annotations' is in an unlabelled set."""

    def __init__(self, path: Path, content: Record, name: str) -> None:
        self.path, self.name = path, name
        self.records: list[Record] = content.get(name) or []
        if not isinstance(self.records, list) or any(type(r) is not dict for r in self.records):
            raise UserError(f"{path}: '{name}' is not a list of objects. Export the labels again.")

    def required(self, row: int, key: str) -> Id:
        value = self.records[row].get(key)
        if not isinstance(value, int | float | str) or not str(value).strip():
            raise self.bad(row, key, "a number or text")
        return value

    def require_all(self, valid: ArrayLike, key: str, wanted: str) -> None:
        if not np.all(valid):
            raise self.bad(int(np.argmin(valid)), key, wanted)

    def bad(self, row: int, key: str, wanted: str) -> UserError:
        found = f"no '{key}'"
        if key in self.records[row]:
            found = f"'{key}': {json.dumps(self.records[row][key], ensure_ascii=False)[:80]}"
        return UserError(
            f"{self.path}: {self.name}[{row}] has {found}, but it needs {wanted}. Correct that "
            "entry, or export the labels again."
        )


def _read_images(section: _Section) -> tuple[list[ImageEntry], list[Note]]:
    by_key: dict[str, ImageEntry] = {}
    repeated = []
    for row, record in enumerate(section.records):
        image_id = section.required(row, "id")
        name = base.image_name(section.required(row, "file_name"))
        for key in ("width", "height"):
            if not 0 <= to_number(record.get(key) or 0) < base.MAX_COORDINATE:
                raise section.bad(row, key, "a number of pixels")
        size = base.image_size(section.path, record.get("width"), record.get("height"))
        image = ImageEntry(image_id, name, size)
        first = by_key.setdefault(id_key(image_id), image)
        if first[1:] != image[1:]:
            raise UserError(
                f"{section.path}: two images, {first.file_name} and {image.file_name}, share the "
                f"id {image_id}. Give each image its own id."
            )
        if first is not image:
            repeated.append(image.file_name)
    return list(by_key.values()), note("images listed twice (merged)", repeated)


def _read_categories(
    section: _Section, annotations: _Section
) -> tuple[list[tuple[Id, str]], np.ndarray, list[Note]]:
    """The categories in the order of their ids, and each annotation's index into them."""
    stated = [record.get("category_id") for record in annotations.records]
    keys = list(map(id_key, stated))
    used = set(keys)
    by_key: dict[str, tuple[Id, str]] = {}
    parents = [tidy(record.get("supercategory") or "none") for record in section.records]
    all_parents, dropped = set(parents), []
    for row, parent in enumerate(parents):
        category_id, name = section.required(row, "id"), tidy(section.required(row, "name"))
        if name != parent == "none" and name in all_parents and id_key(category_id) not in used:
            dropped.append(repr(name))  # Roboflow's parent of all the others
        elif (other := by_key.setdefault(id_key(category_id), (category_id, name))[1]) != name:
            raise UserError(
                f"{section.path}: the categories {other!r} and {name!r} share the id "
                f"{category_id}. Give each class its own id."
            )
    notes = note("unused parent categories (dropped)", dropped)
    if not section.records:
        by_key = {key: (key, key) for key in used}
        if len(used) == 1:
            by_key = {keys[0]: (stated[0] if isinstance(stated[0], int | str) else 1, "object")}
        names = sorted(repr(name) for _, name in by_key.values())
        notes += note("classes with a default name, as the file has no categories", names)
        has_id = [len(used) == 1 or value is not None for value in stated]
        annotations.require_all(has_id, "category_id", "a number or text")

    ordered = sorted(by_key, key=id_order)
    indices = {key: index for index, key in enumerate(ordered)}
    labels = np.array([indices.get(key, -1) for key in keys], dtype=np.int64)
    # Refuse unknown ids. If all ids are off by one, dropping them would misname every class.
    annotations.require_all(labels >= 0, "category_id", "the id of one of the 'categories'")
    return [by_key[key] for key in ordered], labels, notes


def _read_objects(
    section: _Section, images: list[ImageEntry], labels: np.ndarray
) -> tuple[Objects, dict[int, np.ndarray], list[Note]]:
    records = section.records
    indices = {id_key(image.id): index for index, image in enumerate(images)}
    image_inds = np.array([indices.get(id_key(r.get("image_id")), -1) for r in records], np.int64)
    listed = image_inds >= 0
    strays = [
        f"image_id {section.required(row, 'image_id')}" for row in np.flatnonzero(~listed).tolist()
    ]

    rows = (record.get("bbox") for record in records)
    values = (v for row in rows for v in (row if type(row) is list and len(row) == 4 else "????"))
    xywh = np.fromiter(map(to_number, values), dtype=np.float64).reshape(-1, 4)
    readable = (np.abs(xywh) < base.MAX_COORDINATE).all(axis=1)
    section.require_all(readable, "bbox", "[x, y, width, height]")
    areas = np.array([to_number(record.get("area", 0)) for record in records])
    limits = np.array([image.size or (math.inf, math.inf) for image in images]).reshape(-1, 2)
    refuse_other_forms(section.path, xywh[listed], areas[listed], limits[image_inds[listed]])
    boxes = np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]])

    degrees = np.array([to_number(_attributes(record).get("rotation") or 0) for record in records])
    rotated = np.isfinite(degrees) & (degrees != 0)
    for row in np.flatnonzero(rotated):
        records[row]["outline"] = rotate_box(boxes[row], degrees[row])
        boxes[row] = hulls(records[row]["outline"])
    section.require_all(
        [not r.get("bad_mask") for r in records], "segmentation", "a polygon or mask"
    )
    kept = enumerate(record.get("outline") for record in compress(records, listed))
    outlines = {row: outline for row, outline in kept if isinstance(outline, np.ndarray)}
    # Converters store rotated boxes as polygons of four points.
    if all("tilted" in record for record in records):
        rotated |= np.array([record["tilted"] is True for record in records], dtype=bool)

    crowd = _read_flags(section, "iscrowd")
    # CVAT, whose annotations have 'attributes', sets iscrowd on whatever is painted with a brush.
    brushed = crowd & np.array([record.get("painted") is True for record in records], dtype=bool)
    if not brushed.all():
        from_cvat = ("attributes" in r and not _attributes(r).get("is_crowd") for r in records)
        brushed &= np.fromiter(from_cvat, dtype=bool)
    crowd = (crowd & ~brushed) | _read_flags(section, "ignore")

    notes = note("annotations whose image is not listed (dropped)", strays)
    for what, mask in (
        (
            "objects with no 'area' value (the area of the box is used)",
            ~(areas > 0) & xywh[:, 2:].all(axis=1),
        ),
        (base.ROTATED, rotated),
        ("masks that are marked as crowds, read as single objects", brushed),
        (
            "boxes computed from their masks",
            np.array(["from_mask" in r for r in records], dtype=bool),
        ),
    ):
        notes += note(what, [images[index].file_name for index in image_inds[mask & listed]])
    return Objects(image_inds, labels, boxes, areas, crowd).take(listed), outlines, notes


def _attributes(record: Record) -> Record:
    attributes = record.get("attributes")
    return attributes if isinstance(attributes, dict) else {}


def _read_flags(section: _Section, key: str) -> np.ndarray:
    flags = [to_flag(record.get(key)) for record in section.records]
    section.require_all([flag is not None for flag in flags], key, "0 or 1")
    return np.array(flags, dtype=bool)


def _reduce_mask(oriented: bool, record: Record) -> Record:
    """Keep only what is needed of a mask, as soon as it is parsed. Masks are most of a file."""
    mask = record.pop("segmentation", None)
    if not mask:
        return record
    if isinstance(mask, dict):
        record["painted"] = True
    elif isinstance(mask, list) and isinstance(mask[0], list) and len(mask[0]) == 8:
        record["tilted"] = mask[0][0] not in mask[0][2::2]
    try:
        if record.get("bbox") in (None, [], [0, 0, 0, 0]):
            record.update(bbox=_mask_box(mask), from_mask=True)
        if oriented and len(points := _mask_points(mask)) > 2:
            record["outline"] = points.ravel() if len(points) == 4 else least_rectangle(points)
    except (TypeError, ValueError, KeyError, OverflowError, MemoryError):
        record.update(segmentation=mask, bad_mask=oriented)  # The reader can say where it is.
    return record


def _mask_box(mask: Any) -> list[float]:
    if isinstance(mask, dict):
        return masks.toBbox(_rle(mask)).tolist()
    x1, y1, x2, y2 = enclose(_mask_points(mask), oriented=False).tolist()
    return [x1, y1, x2 - x1, y2 - y1]


def _mask_points(mask: Any) -> np.ndarray:
    """Points (K, 2) on the outline of a run-length code, or of a list of polygons."""
    if isinstance(mask, dict):
        return mask_outline(masks.decode(_rle(mask)))
    points = np.hstack(mask).astype(float).reshape(-1, 2)
    if not (np.abs(points) < base.MAX_COORDINATE).all():
        raise ValueError("not coordinates")
    return points


def _rle(mask: Record) -> Any:
    """A run-length code in the compressed form that pycocotools works on."""
    (height, width), counts = map(int, mask["size"]), mask["counts"]
    # pycocotools' C code divides by the height, and reads past a text that ends inside a number.
    if min(height, width) < 1 or (
        isinstance(counts, str) and not re.fullmatch("[0-o]*[0-O]", counts)
    ):
        raise ValueError("not a run-length code")
    code: Any = {"size": [height, width], "counts": counts}
    return code if isinstance(counts, str) else masks.frPyObjects(code, height, width)


def refuse_other_forms(
    path: Path, boxes: np.ndarray, areas: np.ndarray, limits: np.ndarray
) -> None:
    """Refuse a file whose boxes, taken together, are not [x, y, width, height] in pixels."""
    sized = boxes[:, 2:].all(axis=1)
    first, second, areas, limits = boxes[sized, :2], boxes[sized, 2:], areas[sized], limits[sized]
    if not len(first):
        return

    def fit(start: np.ndarray, end: np.ndarray) -> bool:
        return ((start >= -1) & (end >= start) & (end <= limits + 1)).all(axis=1).mean() >= 0.95

    # Correct boxes may fit another form too. So more evidence is needed: the boxes extend far past
    # the image, or the stated areas match corner coordinates.
    ends = first + second
    overrun = (ends > 1.05 * limits).any(axis=1).sum()
    area_agrees = np.isclose(areas, (second - first).prod(axis=1), rtol=1e-3)
    area_agrees &= (areas > 0) & ~np.isclose(areas, second.prod(axis=1), rtol=1e-2)
    if fit(first, second) and (overrun >= max(2, 0.1 * len(first)) or area_agrees.mean() > 0.5):
        form, fix = "corners, [x1, y1, x2, y2]", "Write them as [x1, y1, x2 - x1, y2 - y1]"
    elif fit(first - second / 2, first + second / 2) and overrun >= max(5, 0.1 * len(first)):
        form, fix = "centres and sizes", "Subtract half of the box's size from x and y"
    elif len(first) >= 20 and limits.min() >= 200 and (abs(ends.max(axis=0) - 95) < 6).all():
        form, fix = "percentages", "Multiply them by the image's size / 100"
    else:
        return
    raise UserError(
        f"{path}: the boxes look like {form}. The first box is {boxes[sized][0].tolist()}. COCO "
        f"needs [x, y, width, height] in pixels. {fix}."
    )
