"""Reads the labels of one split. Nothing is cached between calls."""

import os
from pathlib import Path

from ..errors import UserError
from .annotations import Annotations, Origin
from .cleaning import clean
from .folder import Folder
from .formats import FORMATS
from .formats.base import Source
from .formats.per_image import set_folder
from .notes import listing
from .paths import is_image, list_folder

_NOT_COCO = (".txt", ".xml", ".yaml", ".yml")


def read_labels(
    ann_file: str | Path,
    image_dir: str | Path | None = None,
    label_format: str | None = None,
    subset: str | None = None,
    oriented: bool | None = False,
) -> Annotations:
    """The clean labels of the split that a config names.

    Args:
        ann_file: A label file, or a folder with one for each image.
        image_dir: Where the images are. Without it they are searched for, except for a COCO
            file, whose `paths` are then empty.
        label_format: A key of `FORMATS`. By default it is recognised.
        subset: Which split to read, where `ann_file` holds several, as a data.yaml does.
        oriented: Whether boxes are (N, 8) corners of rotated rectangles. None: as the format says.
    """
    path, images = Path(ann_file).absolute(), Path(image_dir).absolute() if image_dir else None
    if not os.path.exists(path):
        raise UserError(f"{path}: there is no such file or folder. Check the path of the labels.")
    if label_format is None and not path.is_dir() and path.suffix.lower() not in _NOT_COCO:
        label_format = "coco"
    formats = format_names(path, label_format)
    if label_format is None or (images is None and label_format != "coco"):
        label_format, found_dir = _recognise(path, images, formats, subset)
        images = images or found_dir
    source = Source(path, images or path.parent, subset, oriented)
    return read_source(label_format, source, locate=images is not None)[0]


def read_source(
    label_format: str, source: Source, locate: bool = True
) -> tuple[Annotations, list[str]]:
    """The clean labels, and the files that they come from. `locate` finds the images too."""
    stated = FORMATS[label_format].read(source)
    path, image_dir, subset, oriented = source
    origin = Origin(path, image_dir, label_format, subset, stated.names_file, stated.split_file)
    data = clean(origin, stated, stated.oriented if oriented is None else oriented, locate)
    return data, [str(path), *stated.files]


def format_names(path: Path, label_format: str | None) -> list[str]:
    """The formats to look for in `path`."""
    if label_format is not None and label_format not in FORMATS:
        raise UserError(
            f"{path}: the label format must be one of {listing([*FORMATS])}, not {label_format!r}."
        )
    return [label_format] if label_format else list(FORMATS)


def _recognise(
    path: Path, images: Path | None, formats: list[str], subset: str | None
) -> tuple[str, Path]:
    """The format of `path`, and the folder of its images."""
    if images is None and path.is_dir():
        images = set_folder(path, any(map(is_image, list_folder(path)[1])))
    folder, found = Folder(path, images), {}
    for name in formats:
        for source, _, _ in reversed(FORMATS[name].find(folder)):
            if source.path == path and subset in (None, source.subset):
                found[name] = source.image_dir
    if len(found) > 1:
        raise UserError(f"{path} has labels as {listing([*found])}. Choose one with label_format.")
    if not found:
        titles = ", ".join(FORMATS[name].TITLE for name in formats)
        raise UserError(
            f"{path} cannot be read as labels. Give a file or folder that holds exactly one split, "
            f"in one of these formats: {titles}."
        )
    return found.popitem()
