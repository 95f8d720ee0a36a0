"""Pascal VOC: an XML file for each image, in labelImg's layout or in the devkit's."""

import math
import os
import re
from pathlib import Path
from xml.etree.ElementTree import Element

from ...errors import UserError
from ...geometry import around
from ..folder import SPELLINGS, Folder, role_of
from ..paths import relative
from ..records import to_flag
from . import base
from .base import Collector, Found, Source, Stated, number
from .per_image import ImageFinder, by_folder, find_folders, label_files

TITLE = "Pascal VOC"
# ImageSets/Main also has a list for each class, such as cat_train.txt.
_LISTS = {"trainval", *(word for words in SPELLINGS.values() for word in words)}


def find(folder: Folder) -> list[Found]:
    lists = [Path(file) for file in folder.ending(".txt") if _is_devkit_list(file)]
    if {"train", "val"} <= {role_of(path.stem) for path in lists}:
        lists = [path for path in lists if path.stem != "trainval"]
    found = []
    for path in lists:
        role, root, files = role_of(path.stem), _annotations_of(path), _listed(path)
        if role != "test" or any(map(os.path.lexists, files)):  # Test labels may be secret.
            # A list that is given by itself points to the devkit's folder above it.
            kit = folder if root.is_relative_to(folder.root) else Folder(root.parent, folder.images)
            stems = [relative(file, root).removesuffix(".xml") for file in files]
            found.append(Found(Source(path, kit.image_dir(root, role, stems)), role))
    return found or find_folders(folder, folder.ending(".xml"), _is_voc)


def read(source: Source) -> Stated:
    labels, used = Collector(), []
    if source.path.is_dir():
        root, files = source.path, label_files(source, ".xml", _is_voc)
    else:
        root, files = _annotations_of(source.path), by_folder(_listed(source.path), bool)
    finder = ImageFinder(files, source.image_dir)
    for file in finder.files:
        if not os.path.lexists(file):
            labels.count("listed images with no XML file (not used)", relative(file, root))
            continue
        annotation = base.read_xml(file)
        if annotation.tag != "annotation":
            continue
        if not (image := finder.find(file, annotation.findtext("filename", ""))):
            continue
        size = (annotation.findtext(f"size/{side}", "").strip() for side in ("width", "height"))
        key = os.path.splitext(relative(file, root))[0]
        labels.add_image(relative(image, source.image_dir), base.image_size(file, *size), key)
        # Roboflow adds 1 to every coordinate. The original VOC header is no sign of such an offset,
        # because converters copy that header.
        from_roboflow = "roboflow" in annotation.findtext("source/database", "")
        for item in annotation.findall("object"):
            _add_object(labels, file, item, origin=1 if from_roboflow else 0)
        used.append(file)
    return labels.stated(used)


def _add_object(labels: Collector, file: str, item: Element, origin: int) -> None:
    name = item.findtext("name", "").strip()
    if not name:
        raise UserError(f"{file}: an <object> has no <name>. Give it a class.")

    def numbers(parent: str, *tags: str) -> list[float]:
        return [
            number(file, f"<{tag}> of {name!r}", item.findtext(f"{parent}/{tag}")) for tag in tags
        ]

    if item.find("robndbox") is not None:  # roLabelImg
        x, y, width, height, radians = numbers("robndbox", "cx", "cy", "w", "h", "angle")
        box, degrees = around(x, y, width, height), math.degrees(radians)
    else:
        box = tuple(value - origin for value in numbers("bndbox", "xmin", "ymin", "xmax", "ymax"))
        rotation = item.findtext("attributes/attribute[name='rotation']/value")  # CVAT
        degrees = number(file, f"the rotation of {name!r}", rotation or 0)
    labels.add_box(name, box, bool(to_flag(item.findtext("difficult"))), degrees)


def _is_voc(file: str) -> bool:
    return bool(re.search(r"<annotation[\s>]", base.start_of(file)))


def _is_devkit_list(file: str) -> bool:
    if not os.path.dirname(file).endswith(os.path.join("ImageSets", "Main")):
        return False
    path = Path(file)
    return path.stem.lower() in _LISTS and _annotations_of(path).is_dir() and bool(_listed(path))


def _annotations_of(image_list: Path) -> Path:
    return image_list.parent.parent.parent / "Annotations"


def _listed(image_list: Path) -> list[str]:
    """The XML files of the images in a list."""
    stems = dict.fromkeys(line.strip() for line in base.read_text(image_list).splitlines())
    return [os.path.join(_annotations_of(image_list), f"{stem}.xml") for stem in stems if stem]
