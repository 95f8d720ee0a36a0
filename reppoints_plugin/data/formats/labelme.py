"""LabelMe, and related tools such as AnyLabeling: a JSON file for each image."""

import base64
import hashlib
import io
import math
import os
import re
from collections import defaultdict
from typing import Any

import numpy as np
from PIL import Image
from platformdirs import user_cache_path

from ...errors import UserError
from ...files import atomic_write
from ...geometry import around, enclose, mask_outline, to_corners
from ..folder import Folder
from ..paths import relative
from ..records import to_flag
from . import base
from .base import Collector, Found, Source, Stated
from .per_image import ImageFinder, find_folders, label_files

TITLE = "LabelMe"
_COCO_KEYS = {"images", "annotations", "categories"}
_ROTATED = ("oriented_rectangle", "rotation", "quadrilateral")
_WITH_AREA = ("rectangle", "polygon", "circle", "mask", *_ROTATED)


def find(folder: Folder) -> list[Found]:
    return find_folders(folder, folder.ending(".json"), is_labelme)


def is_labelme(file: str) -> bool:
    keys = set(re.findall(r'"(\w+)"\s*:', base.start_of(file)))
    return bool(keys & {"shapes", "imagePath", "imageData"}) and not keys & _COCO_KEYS


def read(source: Source) -> Stated:
    labels, used = Collector(source.oriented), []
    finder = ImageFinder(label_files(source, ".json", is_labelme), source.image_dir)
    for file in finder.files:
        content = base.read_json(file)
        if not isinstance(content, dict) or not isinstance(content.get("shapes"), list):
            continue
        if not (image := finder.find(file, str(content.get("imagePath") or ""))):
            continue
        key = os.path.splitext(relative(file, source.path))[0]
        if content.get("imageData") and not os.path.exists(image):
            image = _unpack(file, content["imageData"], os.path.basename(image))
            labels.count("images read from inside their label files", key)
        size = base.image_size(file, content.get("imageWidth"), content.get("imageHeight"))
        labels.add_image(relative(image, source.image_dir), size, key)
        _add_shapes(labels, file, content["shapes"])
        used.append(file)
    return labels.stated(used)


def _unpack(file: str, encoded: Any, name: str) -> str:
    """Copy the image that a label file carries to the cache, as nothing is written in a set."""
    try:
        content = base64.b64decode(encoded)
    except (TypeError, ValueError):
        raise UserError(f"{file}: 'imageData' is damaged. Put {name} beside the file.") from None
    cache = user_cache_path("reppoints", appauthor=False) / "images-labelme"
    path = cache / hashlib.sha256(content).hexdigest() / name
    if not path.exists():
        with atomic_write(path) as image:
            image.write(content)
    return str(path)


def _add_shapes(labels: Collector, file: str, shapes: list[Any]) -> None:
    # Shapes with one label and one group_id are the visible pieces of one object.
    pieces: dict[tuple[str, object, bool], list[float]] = defaultdict(list)
    for position, shape in enumerate(shapes):
        label = shape.get("label") if isinstance(shape, dict) else None
        if not isinstance(label, str | int) or not str(label).strip():
            raise UserError(f"{file}: shapes[{position}] has no 'label'. Give it a class.")
        kind = str(shape.get("shape_type") or "polygon").strip().lower()
        if label in ("__ignore__", "_background_"):
            labels.count(f"shapes labelled {label} (not used)")
        elif kind not in _WITH_AREA:
            labels.count(f"{kind!r} shapes, which give no box (not used)")
        else:
            points = _points(file, position, shape.get("points"))
            if kind == "circle":  # its centre, and a point on it
                diameter = 2 * math.dist(points[:2], points[2:4])
                points = list(around(points[0], points[1], diameter, diameter))
            elif kind in _ROTATED:
                labels.count(base.ROTATED)
            if kind == "mask" and labels.oriented:
                points = _mask_points(file, position, shape.get("mask"), points)
            elif kind in ("rectangle", "circle", "mask"):
                box = enclose(np.reshape(points, (-1, 2)), oriented=False)
                points = to_corners(box).ravel().tolist()
            difficult = bool(to_flag(shape.get("difficult")))
            group = position if shape.get("group_id") is None else str(shape["group_id"])
            key = str(label).strip(), group, difficult
            if key in pieces:
                labels.count("shapes merged with another that has the same label and group_id")
            pieces[key] += points
    for (name, _, difficult), points in pieces.items():
        labels.add_shape(name, points, difficult)


def _points(file: str, position: int, points: Any) -> list[float]:
    field = f"'points' of shapes[{position}]"
    is_list = isinstance(points, list) and len(points) >= 2
    if not is_list or not all(isinstance(point, list) and len(point) == 2 for point in points):
        raise UserError(f"{file}: {field} is not a list of two or more [x, y]. Draw it again.")
    return [base.number(file, f"a value in {field}", value) for point in points for value in point]


def _mask_points(file: str, position: int, encoded: Any, box: list[float]) -> list[float]:
    """The outline of a mask, which is stored as a picture that starts at its box's first corner."""
    try:
        with Image.open(io.BytesIO(base64.b64decode(encoded))) as picture:
            outline = mask_outline(np.array(picture.convert("L")) > 0, int(box[0]), int(box[1]))
    except (OSError, TypeError, ValueError):
        raise UserError(
            f"{file}: 'mask' of shapes[{position}] is damaged. Draw it again."
        ) from None
    return outline.ravel().tolist() or box[:2]
