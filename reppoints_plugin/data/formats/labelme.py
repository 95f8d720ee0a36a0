"""LabelMe and its offshoots, such as AnyLabeling: a JSON file for each image."""

import math
import os
from collections import defaultdict
from typing import Any

from ...errors import UserError
from ..boxes import around, hull
from ..folder import Folder
from ..paths import relative
from ..records import to_flag
from . import base
from .base import Collector, Found, Source, Stated
from .per_image import ImageFinder, find_folders, label_files

TITLE = "LabelMe"
_ROTATED = ("oriented_rectangle", "rotation")
_WITH_AREA = ("rectangle", "polygon", "circle", "mask", *_ROTATED)


def find(folder: Folder) -> list[Found]:
    return find_folders(folder, folder.ending(".json"), is_labelme)


def is_labelme(file: str) -> bool:
    has_its_keys = base.begins_with(file, '"shapes"', '"imagePath"', '"imageData"')
    return has_its_keys and not base.begins_with(file, '"images"', '"annotations"', '"categories"')


def read(source: Source) -> Stated:
    labels = Collector()
    files = label_files(source, ".json")
    images = ImageFinder(source.path, source.image_dir, files)
    for file in files:
        content, own_name = base.read_json(file), relative(file, source.path)
        if not isinstance(content, dict) or not isinstance(content.get("shapes"), list):
            labels.count("JSON files with no list of 'shapes', not used", own_name)
            continue
        size = base.image_size(file, content.get("imageWidth"), content.get("imageHeight"))
        name = images.name(file, str(content.get("imagePath") or ""))
        labels.add_image(name, size, os.path.splitext(own_name)[0])
        _add_shapes(labels, file, content["shapes"])
    return labels.stated([str(source.path), str(source.image_dir), *files])


def _add_shapes(labels: Collector, file: str, shapes: list[Any]) -> None:
    # Shapes with one label and one group_id are the visible pieces of one object.
    pieces: dict[tuple[str, object, bool], list[float]] = defaultdict(list)
    for position, shape in enumerate(shapes):
        label = shape.get("label") if isinstance(shape, dict) else None
        if not isinstance(label, str | int) or not str(label).strip():
            raise UserError(f"{file}: shapes[{position}] has no 'label'. Give it its class.")
        kind = str(shape.get("shape_type") or "polygon").strip().lower()
        if label in ("__ignore__", "_background_"):
            labels.count(f"shapes labelled {label}, not used")
        elif kind not in _WITH_AREA:
            labels.count(f"shapes of the type {kind!r}, which gives no box, not used")
        else:
            points = _points(file, position, shape.get("points"))
            if kind == "circle":  # its centre, and a point on it
                diameter = 2 * math.dist(points[:2], points[2:4])
                points = list(around(points[0], points[1], diameter, diameter))
            elif kind in _ROTATED:
                labels.count(base.ROTATED)
            difficult = bool(to_flag(shape.get("difficult")))
            group = position if shape.get("group_id") is None else str(shape["group_id"])
            key = str(label).strip(), group, difficult
            if key in pieces:
                labels.count("shapes joined to another with their label and group_id")
            pieces[key] += points
    for (name, _, difficult), points in pieces.items():
        if difficult:
            labels.count(base.DIFFICULT)
        labels.add_box(name, hull(points), difficult)


def _points(file: str, position: int, points: Any) -> list[float]:
    field = f"'points' of shapes[{position}]"
    is_list = isinstance(points, list) and len(points) >= 2
    if not is_list or not all(isinstance(point, list) and len(point) == 2 for point in points):
        raise UserError(f"{file}: {field} is not a list of two or more [x, y]. Draw it again.")
    return [base.number(file, f"a value in {field}", value) for point in points for value in point]
