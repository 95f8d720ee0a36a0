"""The one way to labels, in any format. Training, scoring and checking all see what it returns."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..errors import UserError
from . import splits
from .annotations import Annotations
from .classes import with_classes
from .folder import Folder, role_of
from .labels import read_labels
from .verify import facts_of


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
    """Read labels, for a model and for one side of the automatic split.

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
    data = whole = read_labels(path, image_dir, label_format, subset)
    if part is not None and not data.paths:
        stems = [image.file_name.rpartition(".")[0] for image in data.images]
        image_dir = Folder(path).image_dir(path, role_of(path.stem), stems)
        data = whole = read_labels(path, image_dir, label_format, subset)
    if part is not None:
        if part.endswith("-v1"):
            division = splits.held_out_by_name(whole)
        else:
            facts = facts_of(data.paths)
            division = splits.divide(whole, tuple(facts), frozenset(keep_in_train))
        data = data.select(division.held_out if part.startswith("val") else ~division.held_out)
        data = replace(data, notes=(*data.notes, *division.notes))
    return with_classes(data, classes)
