"""Reads a command's data once: joins several sets, selects classes and splits the images."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import UserError
from . import splits
from .annotations import Annotations, ImageEntry, Objects
from .classes import class_places, require_classes, with_classes
from .labels import read_labels
from .layout import Layout, read_layout
from .notes import Note, listing, note
from .provenance import TrainedOn, is_listed, list_images
from .verify import facts_of

ROLES = ("train", "val", "test")
Paths = str | Path | Sequence[str | Path]


@dataclass(frozen=True, eq=False)
class Split:
    """The images and labels of one split. The checks, the dataset and the metric share it."""

    labels: Annotations
    part: str | None = None  # 'train' or 'val', for a part of the automatic split
    held_out: str = ""  # that split's validation images, as `list_images` gives them

    def __deepcopy__(self, memo: Any) -> "Split":
        return self  # It is stored in configs, which mmengine copies often.

    @property
    def title(self) -> str:
        return ", ".join(str(origin.ann_file) for origin in self.labels.origins)

    def arguments(self) -> dict[str, Any]:
        """Plain data from which `read_named` reads the same labels again."""
        first, *others = (
            dict(
                ann_file=str(origin.ann_file),
                image_dir=str(origin.image_dir),
                label_format=origin.label_format,
                subset=origin.subset,
            )
            for origin in self.labels.origins
        )
        return dict(first, more_labels=others, part=self.part)


def as_roots(data: Paths) -> list[Path]:
    """The folders or files that `--data` names, each of which must exist."""
    given = [data] if isinstance(data, str | Path) else data
    roots = [Path(root).expanduser().resolve() for root in given]
    if not roots or len(set(roots)) < len(roots):
        raise UserError(f"--data must name each dataset once: {listing(list(map(str, roots)))}.")
    for root in (root for root in roots if not root.exists()):
        raise UserError(f"{root}: there is no such folder. Check the path of the dataset.")
    return roots


def read_sets(
    data: Paths, images: str | Path | None, label_format: str | None, oriented: bool | None = None
) -> Layout:
    """Read what `--data` names. The splits of several sets are joined, role by role.

    `oriented` says whether boxes are rotated rectangles. By default, the labels' format says.
    """
    roots = as_roots(data)
    layouts = [read_layout(root, images, label_format, oriented) for root in roots]
    if len(kinds := {own.oriented: root for own, root in zip(layouts, roots, strict=True)}) > 1:
        raise UserError(
            f"{kinds[True]} has oriented boxes, but {kinds[False]} has none. Choose one kind for "
            "all sets with --oriented or --no-oriented."
        )
    parts = {role: [own.splits[role] for own in layouts if role in own.splits] for role in ROLES}
    notes = [finding for layout in layouts for finding in layout.notes]
    return Layout({role: join(own) for role, own in parts.items() if own}, notes)


def join(parts: Sequence[Annotations]) -> Annotations:
    """Join the labels of several sets. Classes are matched by name, and the name becomes the id."""
    if len(parts) == 1:
        return parts[0]
    classes: list[str] = []
    images: list[ImageEntry] = []
    objects = []
    for number, part in enumerate(parts, start=1):
        known = class_places(part.path, part.classes, classes)
        classes += [name for name, place in zip(part.classes, known, strict=True) if place < 0]
        places = np.array(class_places(part.path, part.classes, classes), dtype=np.int64)
        own = part.objects
        objects.append(own._replace(images=own.images + len(images), labels=places[own.labels]))
        images += [image._replace(id=f"{number}/{image.id}") for image in part.images]
    return replace(
        parts[0],
        classes=tuple(classes),
        category_ids=tuple(classes),
        images=tuple(images),
        objects=Objects(*map(np.concatenate, zip(*objects, strict=True))),
        notes=tuple(finding for part in parts for finding in part.notes),
        paths=tuple(path for part in parts for path in part.paths),
        origins=tuple(origin for part in parts for origin in part.origins),
    )


def chosen_classes(labels: Annotations, wanted: Sequence[str] | None) -> Sequence[str]:
    """The classes from `--classes`, in the labels' spelling. Without the flag, all classes."""
    return (
        labels.classes if wanted is None else require_classes(labels.path, wanted, labels.classes)
    )


def for_training(
    found: Mapping[str, Annotations],
    classes: Sequence[str],
    record: TrainedOn | None = None,
    resuming: bool = False,
) -> dict[str, Split]:
    """The splits with a model's `classes`. A missing validation split is taken from training.

    Args:
        record: The training data's record from the checkpoint that training starts from.
        resuming: Whether that checkpoint's run is resumed, and so keeps its split.
    """
    result = {role: Split(with_classes(found[role], classes, role != "test")) for role in found}
    if "train" not in found or "val" in found:
        return result
    mask = record.held_out_in(found["train"]) if record and resuming else None
    return automatic_split(result.pop("train").labels, mask, record) | result


def for_scoring(
    found: Mapping[str, Annotations], name: str | None, record: TrainedOn | None
) -> tuple[str, Split]:
    """The split called `name`, or by default a labelled test split, or else the validation split.

    A set with no validation split is scored completely, under the name 'all'. But if the model's
    run split this set, the run's stored validation images are scored.
    """
    if name is None and "test" in found and (found["test"].has_objects or len(found) == 1):
        name = "test"
    if name == "all" and len(found) == 1:
        return name, Split(next(iter(found.values())))
    if "train" in found and "val" not in found and name in (None, "train", "val"):
        labels = found["train"]
        if record and record.divided(labels):
            return name or "val", _stored_split(labels, record)[name or "val"]
        if name is None:
            return "all", Split(labels)
        return name, automatic_split(labels, record=record)[name]
    if (name := name or "val") not in found:
        files = listing(sorted({labels.path.name for labels in found.values()}))
        names = [role for role in ROLES if role in found or (role == "val" and "train" in found)]
        raise UserError(
            f"{files}: there is no split {name!r}, only {', '.join(names)}. Change --split."
        )
    return name, Split(found[name])


def _stored_split(labels: Annotations, record: TrainedOn) -> dict[str, Split]:
    """The split that the run of `record` made. A note counts the images that are new."""
    sides = automatic_split(labels, record.held_out_in(labels))
    train, val = sides["train"].labels, sides["val"].labels
    seen = set(record.seen_in(train))
    new = [image.file_name for image in train.images if record.seen and image.file_name not in seen]
    notes = note("images that are new since the training run (not used for validation)", new)
    return sides | {"val": replace(sides["val"], labels=replace(val, notes=(*val.notes, *notes)))}


def automatic_split(
    labels: Annotations, mask: np.ndarray | None = None, record: TrainedOn | None = None
) -> dict[str, Split]:
    """Both parts of the automatic split. `mask` has the validation images, if they are known.

    A new split holds out no image that `record` has trained on.
    """
    notes: list[Note] = []
    if mask is None:
        seen = frozenset(record.seen_in(labels) if record else ())
        mask, notes = splits.divide(labels, tuple(facts_of(labels.paths)), seen)
    elif mask.all() or not mask.any():
        raise UserError(
            f"{labels.path}: these are not the images that the run split into training and "
            "validation. Give the run's original data, or start a new run with --weights."
        )
    labels = replace(labels, notes=(*labels.notes, *notes))
    train, val = labels.select(~mask), labels.select(mask)
    listed = list_images(val.paths)
    return dict(train=Split(train, "train", listed), val=Split(val, "val", listed))


def read_named(
    ann_file: str | Path,
    image_dir: str | Path | None = None,
    label_format: str | None = None,
    subset: str | None = None,
    more_labels: Sequence[Mapping[str, Any]] = (),
    oriented: bool = False,
) -> Annotations:
    """Read the labels that a dataset or a metric of a config names."""
    first = read_labels(ann_file, image_dir, label_format, subset, oriented)
    return join([first, *(read_labels(**other, oriented=oriented) for other in more_labels)])


def side_of(labels: Annotations, part: str | None, held_out: str = "") -> Split:
    """The part of the automatic split that a config names, or else all of `labels`."""
    if part not in (None, "train", "val"):
        raise UserError(f"{labels.path}: part={part!r} is unknown. Use 'train', 'val' or None.")
    if part is None:
        return Split(labels)
    return automatic_split(labels, is_listed(held_out, labels.paths) if held_out else None)[part]
