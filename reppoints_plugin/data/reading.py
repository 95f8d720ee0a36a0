"""The one way to labels, in any format. Training, scoring and checking all see what it returns."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..errors import UserError
from . import splits
from .annotations import Annotations
from .classes import with_classes
from .cleaning import clean, mend_boxes
from .folder import Folder
from .formats import FORMATS
from .formats.base import Source
from .notes import listing
from .paths import file_version, locate_images
from .verify import ImageFacts, facts_of

# For the last few sources: the files that were read, their version then, and the labels.
_recent: dict[tuple[str, Source], tuple[list[str], int, Annotations]] = {}
_RECENT_LIMIT = 8
_NOT_COCO = (".txt", ".xml", ".yaml", ".yml")


def read_annotations(
    path: str | Path,
    classes: Sequence[str] | None = None,
    part: str | None = None,
    *,
    image_dir: str | Path | None = None,
    label_format: str | None = None,
    subset: str | None = None,
    keep_in_train: Sequence[str] = (),
) -> Annotations:
    """Read labels. A process parses them again only if their files change.

    Args:
        path: A label file, or a folder with one for each image.
        classes: A model's classes, which the labels' are matched to by name. Objects of other
            classes are left out. By default, the labels' own.
        part: 'train' or 'val', for that side of the automatic split.
        image_dir: Where the images are. By default they are searched for, if they are needed.
        label_format: A key of `FORMATS`. By default it is told from `path`.
        subset: Which split to read, where `path` holds several, as a data.yaml does.
        keep_in_train: Images that the automatic split does not hold out.
    """
    path = Path(path).absolute()
    if part is not None and part not in splits.PARTS:
        raise UserError(f"{path}: part={part!r} is unknown. Use 'train', 'val' or None.")
    if not os.path.exists(path):
        raise UserError(f"{path}: No such file or directory. Check the labels' path.")
    if label_format is None and not path.is_dir() and path.suffix.lower() not in _NOT_COCO:
        label_format = "coco"
    if label_format is not None and label_format not in FORMATS:
        raise UserError(
            f"{path}: label_format={label_format!r} is not among {listing([*FORMATS])}."
        )
    if label_format is None or (image_dir is None and (part or label_format != "coco")):
        label_format, found_dir = _recognise(path, label_format, subset, image_dir)
        image_dir = image_dir or found_dir

    images = Path(image_dir or path.parent).absolute()
    data = whole = _read(label_format, Source(path, images, subset))
    if image_dir is not None:
        paths = locate_images(images, [image.file_name for image in data.images])
        data = replace(data, paths=tuple(paths))
        if not all(image.size for image in data.images):
            data = _clipped(data, facts_of(paths))
    if part is not None:
        if part.endswith("-v1"):
            division = splits.held_out_by_name(whole)
        else:
            facts = facts_of(data.paths)
            division = splits.divide(whole, tuple(facts), frozenset(keep_in_train))
        data = data.select(division.held_out if part.startswith("val") else ~division.held_out)
        data = replace(data, notes=(*data.notes, *division.notes))
    return with_classes(data, classes)


def _clipped(data: Annotations, facts: list[ImageFacts | None]) -> Annotations:
    """Clip the boxes of images whose size the labels do not state."""
    images = [
        image._replace(size=image.size or fact[:2]) if fact else image
        for image, fact in zip(data.images, facts, strict=True)
    ]
    objects, notes = mend_boxes(data.objects, images)
    return replace(data, objects=objects, notes=(*data.notes, *notes))


def _recognise(
    path: Path, label_format: str | None, subset: str | None, image_dir: str | Path | None
) -> tuple[str, Path]:
    """The format of `path`, and the folder of its images."""
    folder = Folder(path, Path(image_dir).absolute() if image_dir else None)
    for name in [label_format] if label_format else FORMATS:
        for source, _, _ in FORMATS[name].find(folder):
            if source.path == path and subset in (None, source.subset):
                return name, source.image_dir
    titles = ", ".join(module.TITLE for module in FORMATS.values())
    raise UserError(f"{path}: not the labels of one split in a known format ({titles}).")


def _read(label_format: str, source: Source) -> Annotations:
    # A COCO file reads the same wherever its images are.
    key = label_format, source._replace(image_dir=Path()) if label_format == "coco" else source
    inputs, version, data = _recent.pop(key, ([], 0, None))
    if data is None or version != _version(inputs):
        stated = FORMATS[label_format].read(source)
        inputs, data = stated.inputs, clean(source.path, stated)
        version = _version(inputs)
    _recent[key] = inputs, version, data
    if len(_recent) > _RECENT_LIMIT:
        del _recent[next(iter(_recent))]
    return data


def _version(files: list[str]) -> int:
    return hash(tuple(map(file_version, files)))
