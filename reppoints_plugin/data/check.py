"""Everything that can be known about a data set before training on it."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from ..errors import UserError
from .annotations import Annotations, read_annotations
from .images import labels_are_on_raw_image
from .layout import Split
from .notes import Note, note
from .paths import locate_images
from .report import CheckedSplit, Report
from .verify import ImageFacts, verify_images

__all__ = ["Report", "check_data"]


def check_data(
    splits: Mapping[str, Split],
    classes: Sequence[str] | None = None,
    *,
    scale: tuple[int, int] | None = None,
    stride: int = 8,
) -> Report:
    """Read every split and decode every image. What would spoil a run is a `UserError`.

    Args:
        splits: As `find_layout` gives them.
        classes: The model's classes. By default, those of the training split.
        scale: The (long, short) sides that images are resized to fit, in either order.
        stride: The finest stride of the model, in pixels of the resized image.
    """
    if classes is None:
        first = splits["train"] if "train" in splits else next(iter(splits.values()))
        own = read_annotations(first.ann_file)
        own.require_objects()
        classes = own.classes
    labels = {name: read_annotations(s.ann_file, classes, s.part) for name, s in splits.items()}
    for name, data in labels.items():
        if name != "test" or len(splits) == 1:  # An unlabelled test set does not stop training.
            data.require_objects()

    checked, facts, problems = {}, {}, []
    for name, data in labels.items():
        split = splits[name]
        paths = locate_images(split.image_dir, [image.file_name for image in data.images])
        facts[name], faults = _verify(split, data, paths)
        problems += faults
        if not faults:
            notes = _image_notes(split, data, paths, facts[name])
            notes += _object_notes(data, facts[name], scale, stride)
            checked[name] = CheckedSplit(split, data, paths, notes)
    if problems:
        raise _unusable(splits, list(dict.fromkeys(problems)))
    return Report(tuple(classes), checked, _shared_images(labels, facts) + _unlearned(labels))


def _verify(
    split: Split, data: Annotations, paths: list[str]
) -> tuple[list[ImageFacts], list[str]]:
    """The facts of the good images, and a message for each of the others."""
    outcomes = verify_images(split.image_dir, paths)
    facts, faults = [], []
    for image, path in zip(data.images, paths, strict=True):
        outcome = outcomes[path]
        if isinstance(outcome, UserError):
            faults.append(str(outcome))
            continue
        try:
            size = outcome.width, outcome.height
            labels_are_on_raw_image(path, size, outcome.orientation, image.size)
        except UserError as error:
            faults.append(str(error))
        else:
            facts.append(outcome)
    return facts, faults


def _unusable(splits: Mapping[str, Split], problems: list[str]) -> UserError:
    files = ", ".join(dict.fromkeys(str(split.ann_file) for split in splits.values()))
    count = "1 image" if len(problems) == 1 else f"{len(problems):,} images"
    # The count comes last as well, where it is seen under a long list.
    ending = f"\n{count} in all. Mend them, or remove them from the labels." * (len(problems) > 20)
    return UserError(f"{files}: {count} cannot be used.\n  " + "\n  ".join(problems) + ending)


def _image_notes(
    split: Split, data: Annotations, paths: list[str], facts: list[ImageFacts]
) -> list[Note]:
    cases = defaultdict(list)
    for image, path, (width, height, orientation, _) in zip(data.images, paths, facts, strict=True):
        if path != os.path.join(split.image_dir, image.file_name):
            cases["images found under another path"].append(image.file_name)
        if orientation == 1:
            continue
        if labels_are_on_raw_image(path, (width, height), orientation, image.size):
            what = "images not turned by EXIF, as their labels are on the raw image"
        elif image.size and orientation > 4 and width != height:
            what = "images turned by EXIF"
        else:
            what = "images turned by EXIF, where the size cannot confirm that the labels are"
        cases[what].append(image.file_name)
    return [finding for what, names in cases.items() for finding in note(what, names)]


def _object_notes(
    data: Annotations, facts: list[ImageFacts], scale: tuple[int, int] | None, stride: int
) -> list[Note]:
    objects = data.objects.take(~data.objects.crowd)
    sides = objects.boxes[:, 2:] - objects.boxes[:, :2]
    where = ""
    if scale is not None:
        sizes = np.sort([(image.width, image.height) for image in facts], axis=1)
        sides = sides * (np.sort(scale) / sizes).min(axis=1)[objects.images, None]
        where = f" once images fit {max(scale)}x{min(scale)}"
    small = objects.images[sides.min(axis=1) < stride]
    # Objects are sorted by image, box and class, so copies are neighbours.
    rows = np.column_stack([objects.images, objects.labels, objects.boxes])
    copies = objects.images[1:][(rows[1:] == rows[:-1]).all(axis=1)]
    return note(
        f"objects narrower than the finest stride of {stride} px{where}",
        [data.images[place].file_name for place in small],
    ) + note("objects labelled twice, both kept", [data.images[i].file_name for i in copies])


def _shared_images(
    labels: Mapping[str, Annotations], facts: Mapping[str, list[ImageFacts]]
) -> list[Note]:
    first_seen: dict[tuple[int, str], tuple[str, str]] = {}
    pairs = defaultdict(list)
    for name, data in labels.items():
        for image, fact in zip(data.images, facts[name], strict=True):
            other, twin = first_seen.setdefault((fact.width, fact.digest), (name, image.file_name))
            if other != name:
                same_name = twin == image.file_name
                pairs[other, name].append(twin if same_name else f"{twin} = {image.file_name}")
    return [
        finding
        for (first, second), cases in pairs.items()
        for finding in note(f"images in both {first} and {second}, which inflates scores", cases)
    ]


def _unlearned(labels: Mapping[str, Annotations]) -> list[Note]:
    if "train" not in labels:
        return []
    counts = zip(labels["train"].classes, labels["train"].class_counts(), strict=True)
    return note("classes with no object in train", [repr(name) for name, n in counts if not n])
