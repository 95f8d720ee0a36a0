"""Find the format, the splits and the images of a data set."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..errors import UserError
from .annotations import Annotations
from .folder import Folder, role_of
from .formats import FORMATS
from .formats.base import Found
from .notes import Note, listing, note
from .paths import is_drawing, is_image, relative
from .reading import read_annotations

_ROLES = ("train", "val", "test")
_IGNORED = ""  # in place of the class of a crowd or a difficult object


class Split(NamedTuple):
    """Where one split is. All but the last two fields are arguments of `read_annotations`."""

    ann_file: Path  # or a folder, in formats with a file for each image
    image_dir: Path
    part: str | None = None  # a side of the automatic split
    label_format: str | None = None
    subset: str | None = None
    keep_in_train: tuple[str, ...] = ()
    notes: tuple[Note, ...] = ()  # on what lies beside it and is not used
    shares_images: bool = False  # with a split that is not being read

    @classmethod
    def of_dataset(cls, config: Mapping[str, Any]) -> "Split":
        """The split that the config of a `CocoDataset` names."""
        root = Path(config.get("data_root") or "")
        return cls(
            root / config.get("ann_file", ""),
            root / (config.get("data_prefix") or {}).get("img", ""),
            part=config.get("part"),
            label_format=config.get("label_format"),
            subset=config.get("subset"),
            keep_in_train=tuple(config.get("keep_in_train") or ()),
        )

    def metric_fields(self) -> dict[str, Any]:
        """The arguments that point a `CocoMetric` here."""
        return dict(
            ann_file=str(self.ann_file.absolute()),
            image_dir=str(self.image_dir.absolute()),
            part=self.part,
            label_format=self.label_format,
            subset=self.subset,
        )

    def dataset_fields(self) -> dict[str, Any]:
        """The arguments that point a `CocoDataset` here."""
        fields = self.metric_fields()
        prefix = dict(img=fields.pop("image_dir"))
        return dict(fields, data_root=None, data_prefix=prefix, keep_in_train=self.keep_in_train)

    def read(self, classes: Sequence[str] | None = None) -> Annotations:
        fields = self.metric_fields()
        path = fields.pop("ann_file")
        return read_annotations(path, classes, keep_in_train=self.keep_in_train, **fields)

    def whole(self) -> "Split":
        """Both sides of the automatic split."""
        return self._replace(part=None, keep_in_train=())

    def alone(self) -> "Split":
        """As read without the other splits, whose images it may then lie among."""
        return self._replace(shares_images=not role_of("", *self.image_dir.parts[-2:]))

    @property
    def title(self) -> str:
        return f"{self.ann_file} ({self.subset})" if self.subset else str(self.ann_file)


def find_layout(root: str | Path, images: str | Path | None = None) -> dict[str, Split]:
    """The splits under `root`, among 'train', 'val' and 'test'. `root` may also be one file.

    Training data that comes without validation data is divided; a test split is never used so.

    Args:
        images: Where the images are, if they cannot be found from the labels.
    """
    given = Path(root).expanduser().resolve()
    if not given.exists():
        raise UserError(f"{given}: no such folder. Give the folder that holds images and labels.")
    image_dir = Path(images).expanduser().resolve() if images else None
    if image_dir and not image_dir.is_dir():
        raise UserError(f"{image_dir}: no such folder. Give --images the folder of the images.")
    folder = Folder(given, image_dir)
    found = {name: module.find(folder) for name, module in FORMATS.items()}
    splits, notes = _choose_format(folder, {name: own for name, own in found.items() if own})
    notes += _unreached_images(folder, splits)
    splits = {role: s._replace(notes=(*s.notes, *notes)) for role, s in splits.items()}
    if "train" in splits and "val" not in splits:
        splits |= {part: splits["train"]._replace(part=part) for part in ("train", "val")}
    return {role: splits[role] for role in _ROLES if role in splits}


def _assign_roles(folder: Folder, label_format: str, found: list[Found]) -> dict[str, Split]:
    by_role = defaultdict(list)
    for (path, image_dir, subset), role, own in found:
        by_role[role].append(Split(path, image_dir, None, label_format, subset, notes=own))
    if "val" not in by_role and "eval" in by_role:
        by_role["val"] = by_role.pop("eval")
    # Beside a training set, labels with no split in their name may be the set before it was
    # divided, or images that are still being labelled.
    unnamed = by_role.pop(None, [])
    if unnamed and "train" not in by_role:
        others = [split for splits in by_role.values() for split in splits]
        if len(unnamed) > 1 or any(_shared(unnamed[0], other) for other in others):
            raise _ambiguous(folder, "the training labels", unnamed + others)
        by_role["train"], unnamed = unnamed, []
    unused = [_name(folder, split) for split in unnamed + by_role.pop("eval", [])]
    what = "labels not used, as their names do not say train, val or test"
    notes = [Note(what, len(unused), tuple(unused))] if unused else []
    for role, candidates in by_role.items():
        if len(candidates) > 1:
            raise _ambiguous(folder, f"the {role} split", candidates)
    splits = {role: split for role, (split,) in by_role.items() if role}
    # Tools that need every list are often given the same one for each.
    if "train" in splits and label_format in ("voc", "yolo"):
        repeated = [r for r in splits if r != "train" and _repeats(splits[r], splits["train"])]
        splits = {role: split for role, split in splits.items() if role not in repeated}
        notes += note("splits that repeat train, not used", repeated)
    return {role: split._replace(notes=(*split.notes, *notes)) for role, split in splits.items()}


def _repeats(first: Split, second: Split) -> bool:
    return first.image_dir == second.image_dir and first.read().paths == second.read().paths


def _shared(first: Split, second: Split) -> bool:
    return not set(first.read().paths).isdisjoint(second.read().paths)


def _name(folder: Folder, split: Split) -> str:
    return relative(split.title, folder.root)


def _ambiguous(folder: Folder, role: str, candidates: list[Split]) -> UserError:
    return UserError(
        f"{folder.root}: more than one file could be {role}: "
        f"{listing([_name(folder, split) for split in candidates])}. Keep one file for each "
        "split, with train, val or test in its name, or give the path of one file."
    )


def _choose_format(
    folder: Folder, found: dict[str, list[Found]]
) -> tuple[dict[str, Split], list[Note]]:
    """Of formats that hold the same boxes, the one with the most splits."""
    layouts, boxes, titles = {}, {}, {}
    for name, own in found.items():
        places = dict.fromkeys(relative(str(source.path), folder.root) for source, _, _ in own)
        titles[name] = f"{FORMATS[name].TITLE} in {listing(list(places), 3)}"
    fix = "Give the path of the one to use, or move the other away."
    for name, own in found.items():
        try:
            layouts[name] = _assign_roles(folder, name, own)
            boxes[name] = _boxes_by_image(layouts[name]) if len(found) > 1 else {}
        except UserError as error:
            if len(found) == 1:
                raise
            # The format that can be read may be the older one.
            both = " and as ".join(titles.values())
            raise UserError(f"{error}\n{folder.root} holds labels as {both}. {fix}") from None
    if not layouts:
        raise _no_labels(folder)

    chosen = max(layouts, key=lambda name: (bool(boxes[name]), len(layouts[name])))
    others = [name for name in layouts if name != chosen and boxes[name]]
    for name in others:
        if image := _first_difference(boxes[chosen], boxes[name]):
            raise UserError(
                f"{folder.root}: it holds labels as {titles[chosen]} and as {titles[name]}, "
                f"and they disagree, first on {image}. {fix}"
            )
    notes = note("the same labels in another format, not used", [titles[n] for n in others])
    empty = [titles[name] for name in layouts if name != chosen and name not in others]
    return layouts[chosen], notes + note("labels with no boxes, not used", empty)


def _boxes_by_image(splits: Mapping[str, Split]) -> dict[str, dict[str, list[np.ndarray]]]:
    """For each image's name and each class, the boxes."""
    boxes: dict[str, dict[str, list[np.ndarray]]] = defaultdict(lambda: defaultdict(list))
    for split in splits.values():
        data = split.read()
        for image, label, box, _, crowd in zip(*data.objects, strict=True):
            name = _IGNORED if crowd else data.classes[label]
            boxes[os.path.basename(data.paths[image])][name].append(box)
    return boxes


def _first_difference(first: Mapping[str, Any], second: Mapping[str, Any]) -> str | None:
    for image in sorted(first.keys() | second.keys()):
        own, other = first.get(image, {}), second.get(image, {})
        if _IGNORED in own or _IGNORED in other:  # Some converters drop those, and some do not.
            continue
        if {k: len(v) for k, v in own.items()} != {k: len(v) for k, v in other.items()}:
            return image
        # Converters round, and count pixels from 0 or from 1.
        if any(np.abs(np.sort(own[k], 0) - np.sort(other[k], 0)).max() > 2 for k in own):
            return image
    return None


def _no_labels(folder: Folder) -> UserError:
    if folder.given.is_file():
        return UserError(
            f"{folder.given}: not a folder, or a file with the labels of a whole split. "
            "Give the folder that holds images and labels, unpacked."
        )
    files = [os.path.basename(f) for f in folder.ending(".json", ".xml", ".txt", ".csv", ".yaml")]
    seen = f"no boxes are in {listing(files, 3)}" if files else "it holds no label file"
    titles = ", ".join(module.TITLE for module in FORMATS.values())
    return UserError(f"{folder.root}: {seen}. Export the labels as one of: {titles}.")


def _unreached_images(folder: Folder, splits: Mapping[str, Split]) -> list[Note]:
    """Images under no split's folder. `check_data` counts those under one that it does not list."""
    reached = tuple(os.path.join(split.image_dir, "") for split in splits.values())
    if not any(split.image_dir.is_relative_to(folder.root) for split in splits.values()):
        return []
    outside = (file for file in folder.files if is_image(file) and not file.startswith(reached))
    names = [relative(file, folder.root) for file in outside if not is_drawing(file)]
    return note("images in folders that no split reads, not used", names)
