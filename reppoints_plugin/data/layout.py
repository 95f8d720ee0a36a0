"""Turn what `--data` names into splits.

Each format finds its label files, and tells the split of each from its name. This module picks one
format, and one source for each split. It refuses an ambiguous choice, and counts the unused files.
"""

import os
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import UserError
from ..geometry import hulls, is_oriented
from .annotations import Annotations
from .folder import Folder
from .formats import FORMATS
from .formats.base import Found, Source
from .labels import format_names, read_source
from .notes import Note, listing, note
from .unused import LABEL_SUFFIXES, unused_files

# Upright boxes, by their image's name and their class. The class of a crowd is "".
_Boxes = dict[tuple[str, str], list[np.ndarray]]


class Layout(NamedTuple):
    splits: dict[str, Annotations]  # among 'train', 'val' and 'test', as the files give them
    notes: list[Note]  # on the images and label files that no split uses

    @property
    def oriented(self) -> bool:
        return any(is_oriented(labels.objects.boxes) for labels in self.splits.values())


class _Reading(NamedTuple):
    """A dataset as one format reads it."""

    splits: dict[str, Annotations]
    files: list[str]  # that gave the splits
    passed_over: dict[str, str]  # why each of the other label files or folders is not used
    notes: list[Note]


def read_layout(
    root: str | Path,
    images: str | Path | None = None,
    label_format: str | None = None,
    oriented: bool | None = None,
) -> Layout:
    """Read the dataset in the folder `root`, or in one label file.

    Args:
        images: Where the images are, if they cannot be found from the labels.
        label_format: The key in `FORMATS` to read, where `root` holds several formats.
        oriented: Whether boxes are (N, 8) corners of rotated rectangles. None: as the format says.
    """
    given = Path(root).expanduser().resolve()
    if not given.exists():
        raise UserError(f"{given}: there is no such folder. Check the path of the dataset.")
    image_dir = Path(images).expanduser().resolve() if images else None
    if image_dir and not image_dir.is_dir():
        raise UserError(f"{image_dir}: there is no such folder. Correct the path after --images.")
    folder, formats = Folder(given, image_dir), format_names(given, label_format)

    found = {name: own for name in formats if (own := FORMATS[name].find(folder))}
    if not found:
        raise _no_labels(folder, formats)
    splits, files, passed_over, notes = _one_format(folder, found, oriented)
    used = [*files, *(path for data in splits.values() for path in data.paths)]
    return Layout(splits, notes + unused_files(folder, used, passed_over))


def _one_format(folder: Folder, found: dict[str, list[Found]], oriented: bool | None) -> _Reading:
    """Read the format with the most splits. All formats must hold the same boxes."""
    if len(found) == 1:
        return _read_format(folder, *found.popitem(), oriented)
    places = (
        f"{FORMATS[name].TITLE} in {listing([_title(folder, f.source) for f in own], 3)}"
        for name, own in found.items()
    )
    holds = f"{folder.root} holds labels as {' and as '.join(places)}"
    fix = f"Choose one with --label-format {' or '.join(found)}."
    try:
        readings = [_read_format(folder, name, own, oriented) for name, own in found.items()]
    except UserError as error:  # Do not fall back: the readable format may be out of date.
        raise UserError(f"{error}\n{holds}. {fix}") from None

    boxes = [_boxes_by_image(reading) for reading in readings]
    best = max(range(len(boxes)), key=lambda i: (bool(boxes[i]), len(readings[i].splits)))
    for other, own in zip(readings, boxes, strict=True):
        if own and (image := _first_difference(boxes[best], own)):
            raise UserError(f"{holds}. They give different boxes for {image}. {fix}")
        reason = "files with the same labels in another format" if own else "files with no boxes"
        readings[best].passed_over.update(dict.fromkeys(other.files, f"{reason} (not used)"))
    return readings[best]


def _read_format(
    folder: Folder, label_format: str, found: list[Found], oriented: bool | None
) -> _Reading:
    @cache
    def read(source: Source) -> tuple[Annotations, list[str]]:
        return read_source(label_format, source._replace(oriented=oriented))

    sources, unnamed = _one_source_each(folder, found, lambda source: read(source)[0])
    kinds = [is_oriented(read(source)[0].objects.boxes) for source in sources.values()]
    if len(set(kinds)) > 1:  # All splits follow the first, which is the training split if any is.
        return _read_format(folder, label_format, found, kinds[0])
    # Some tools require every split, so people often repeat the training list for each.
    repeats = [
        role
        for role in ("val", "test")
        if label_format in ("voc", "yolo")
        and {role, "train"} <= sources.keys()
        and read(sources[role])[0].paths == read(sources["train"])[0].paths
    ]
    reason = "labels whose names do not say train, val or test (not used)"
    notes = list(dict.fromkeys(finding for own in found for finding in own.notes))
    # A subset has no file of its own to be counted.
    notes += note(reason, [_title(folder, source) for source in unnamed if source.subset])
    return _Reading(
        splits={role: read(source)[0] for role, source in sources.items() if role not in repeats},
        files=[file for source in sources.values() for file in read(source)[1]],
        passed_over={str(source.path): reason for source in unnamed if not source.subset},
        notes=notes + note("splits with the same images as train (not used)", repeats),
    )


def _one_source_each(
    folder: Folder, found: list[Found], read: Callable[[Source], Annotations]
) -> tuple[dict[str, Source], list[Source]]:
    """The source of each split, and the sources that are left over."""
    by_role: dict[str | None, list[Source]] = defaultdict(list)
    for source, role, _ in found:
        by_role[role].append(source)
    if "val" not in by_role and "eval" in by_role:
        by_role["val"] = by_role.pop("eval")
    # Labels without a split in their name are the training set only if there is no other. Otherwise
    # they may be the set from before it was split, or images that are still being labelled.
    if None in by_role and "train" not in by_role:
        unnamed = by_role.pop(None)
        others = [s for sources in by_role.values() for s in sources]
        overlapping = [s for s in others if set(read(s).paths) & set(read(unnamed[0]).paths)]
        by_role["train"] = unnamed + overlapping
    left_over = by_role.pop(None, []) + by_role.pop("eval", [])
    for role, sources in by_role.items():
        if len(sources) > 1:
            raise UserError(
                f"{folder.root}: more than one file could be the {role} split: "
                f"{listing([_title(folder, source) for source in sources])}. Keep one file for "
                "each split, with train, val or test in its name. Or give the path of one file."
            )
    return {r: by_role[r][0] for r in ("train", "val", "test") if r in by_role}, left_over


def _title(folder: Folder, source: Source) -> str:
    name = folder.name_of(source.path)
    return f"{name} ({source.subset})" if source.subset else name


def _boxes_by_image(reading: _Reading) -> _Boxes:
    boxes = defaultdict(list)
    for data in reading.splits.values():
        for image, label, box, _, crowd in zip(*data.objects, strict=True):
            name = "" if crowd else data.classes[label]
            boxes[os.path.basename(data.paths[image]), name].append(hulls(box))
    return boxes


def _first_difference(first: _Boxes, second: _Boxes) -> str | None:
    keys = first.keys() | second.keys()
    for image, name in sorted(keys):
        if (image, "") in keys:  # Some converters drop crowds, and some do not.
            continue
        own, other = (np.sort(boxes.get((image, name), []), axis=0) for boxes in (first, second))
        # Converters round, and count pixels from 0 or from 1.
        if own.shape != other.shape or np.abs(own - other).max() > 2:
            return image
    return None


def _no_labels(folder: Folder, formats: list[str]) -> UserError:
    titles = ", ".join(FORMATS[name].TITLE for name in formats)
    if folder.given.is_file():
        return UserError(
            f"{folder.given} does not hold the labels of a whole split. Give the folder that holds "
            f"images and labels. If this is an archive, unpack it. Formats tried: {titles}."
        )
    if len(formats) == 1:
        return UserError(
            f"{folder.root} holds no {titles} labels. Correct or remove --label-format."
        )
    if folder.our_sets:
        return UserError(
            f"{folder.root}: its only labels are in {listing(folder.our_sets)}, which reppoints "
            "wrote. To use them, give that folder itself."
        )
    if files := [folder.name_of(file) for file in folder.ending(*LABEL_SUFFIXES)]:
        return UserError(
            f"{folder.root}: no boxes for its images were found in {listing(files, 3)}. Export the "
            f"labels as one of: {titles}. If the images are elsewhere, add --images DIR."
        )
    return UserError(f"{folder.root} holds no label file. Export the labels as one of: {titles}.")
