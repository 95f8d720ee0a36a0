"""CVAT's own XML, for images or for video: one file, which for a project holds several subsets."""

import math
import os
from collections import defaultdict
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from ...errors import UserError
from ...geometry import around, mask_outline, rotate
from ..folder import Folder, role_of
from . import base
from .base import Collector, Found, Source, Stated, number

TITLE = "CVAT XML"
_WITHOUT_AREA = ("cuboid", "points", "polyline", "skeleton", "tag")


def find(folder: Folder) -> list[Found]:
    found = []
    for path in map(Path, folder.ending(".xml")):
        if path.name != "annotations.xml" and "<annotations" not in base.start_of(path):
            continue
        stems = defaultdict(list)
        for image in _images(path, base.read_xml(path)):
            stems[image.get("subset")].append(os.path.splitext(_name(image))[0])
        for subset, own in (stems or {None: []}).items():
            role = role_of(subset or "") or folder.role(path.parent, path.stem)
            image_dir = folder.image_dir(path, role, own, subset or "default")
            found.append(Found(Source(path, image_dir, subset if len(stems) > 1 else None), role))
    return found


def read(source: Source) -> Stated:
    path, labels = source.path, Collector(source.oriented)
    document = base.read_xml(path)
    # Numbered from 1 in the task's order, as in CVAT's COCO export.
    ids: dict[str, int] = {}
    for number_in_task, label in enumerate(document.findall("meta/*/labels/label"), 1):
        if label.findtext("type") not in _WITHOUT_AREA and label.findtext("name", "").strip():
            ids.setdefault(label.findtext("name", "").strip(), number_in_task)
    for image in _images(path, document):
        if source.subset not in (None, image.get("subset")):
            continue
        if not _name(image):
            raise UserError(f"{path}: an <image> has no name. Export the labels again.")
        size = base.image_size(path, image.get("width"), image.get("height"))
        labels.add_image(_name(image), size)
        for shape in image:
            if shape.tag not in ("box", "ellipse", "mask", "polygon"):
                labels.count(f"<{shape.tag}> elements, which give no box (not used)")
                continue
            where = f"a <{shape.tag}> in {_name(image)}"
            if not (name := shape.get("label", "").strip()):
                raise UserError(f"{path}: {where} has no label. Give it a class.")
            if name not in ids:
                ids[name] = max(ids.values(), default=0) + 1
            _add_shape(labels, ids[name], shape, path, where)
    return labels.stated([str(path)], [(key, name) for name, key in ids.items()])


def _name(image: Element) -> str:
    return base.image_name(image.get("name", ""))


def _add_shape(labels: Collector, category: int, shape: Element, path: Path, where: str) -> None:
    def numbers(*keys: str) -> list[float]:
        return [number(path, f"{key} of {where}", shape.get(key)) for key in keys]

    degrees = number(path, f"the rotation of {where}", shape.get("rotation", 0))
    if shape.tag == "box":
        labels.add_box(category, numbers("xtl", "ytl", "xbr", "ybr"), degrees=degrees)
    elif shape.tag == "ellipse":
        x, y, across, down = numbers("cx", "cy", "rx", "ry")
        if degrees and not labels.oriented:  # Its bounds are tighter than its rotated box's.
            labels.count(base.ROTATED)
            axes = rotate(np.diag([across, down]), math.radians(degrees))
            (across, down), degrees = np.hypot(*axes).round(9), 0
        labels.add_box(category, around(x, y, 2 * across, 2 * down), degrees=degrees)
    elif shape.tag == "polygon":
        points = (point.partition(",") for point in shape.get("points", "").split(";"))
        outline = [number(path, f"a point of {where}", v) for x, _, y in points for v in (x, y)]
        labels.add_shape(category, outline)
    else:
        left, top, width, height = numbers("left", "top", "width", "height")
        if not labels.oriented:
            return labels.add_box(category, (left, top, left + width, top + height))
        # The runs go along the rows of the box, and the first is of background.
        field = f"a value in the 'rle' of {where}"
        runs = [number(path, field, run) for run in shape.get("rle", "").split(",")]
        try:
            mask = np.repeat(np.arange(len(runs)) % 2 == 1, np.array(runs, dtype=int))
            painted = mask_outline(mask.reshape(int(height), int(width)), left, top)
        except ValueError:
            raise UserError(f"{path}: the pixels of {where} are damaged. Draw it again.") from None
        labels.add_shape(category, painted.ravel().tolist() or [left, top])


def _images(path: Path, document: Element) -> list[Element]:
    """The <image> elements. For a video, one is made for each frame that a track is in."""
    tracks = document.findall("track")
    if len({track.get("task_id") for track in tracks}) > 1:
        raise UserError(
            f"{path}: the file has the tracks of several videos. Export as 'CVAT for images'."
        )
    size = {side.tag: side.text or "" for side in document.findall("meta//original_size/*")}
    frames: dict[int, Element] = {}
    for track in tracks:
        for shape in track.findall("*[@frame]"):  # A skeleton's track also holds tracks.
            frame = int(number(path, "the frame of a track's shape", shape.get("frame")))
            if shape.get("outside") != "1":
                shape.set("label", track.get("label", ""))
                image = Element("image", size, name=f"frame_{frame:06}.PNG")
                frames.setdefault(frame, image).append(shape)
    return [*document.findall("image"), *frames.values()]
