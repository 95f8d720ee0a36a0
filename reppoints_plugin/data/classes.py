"""Matches the classes of a dataset with a model's classes, by name."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..errors import UserError
from .annotations import Annotations
from .notes import Note, listing, note


def with_classes(
    data: Annotations, classes: Sequence[str] | None, required: bool = True
) -> Annotations:
    """`data` with a model's `classes`, if any are given. Objects of other classes are left out.

    If `required`, data that has none of these classes is refused.
    """
    if classes is None:
        return data
    labels = class_places(data.path, data.classes, classes)
    if required and labels and max(labels) < 0:
        raise UserError(
            f"{data.path}: none of its classes ({listing(data.classes)}) is among the model's "
            f"({listing(classes)}). Use data and a model that share class names."
        )
    ids = dict(zip(labels, data.category_ids, strict=True))
    objects = data.objects._replace(labels=np.array(labels, dtype=np.int64)[data.objects.labels])

    rows = list(zip(data.classes, labels, data.class_counts(), strict=True))
    respelt = [f"{n!r} as {classes[i]!r}" for n, i, _ in rows if i >= 0 and n != classes[i]]
    unknown = [f"{name!r}: {count}" for name, i, count in rows if i < 0 and count]
    notes = note("class names matched to another spelling", respelt)
    if unknown:  # All of them are named: this is data that the model never sees.
        what = "classes not in the model, whose objects are left out"
        notes.append(Note(what, len(unknown), tuple(unknown)))
    return replace(
        data,
        classes=tuple(classes),
        category_ids=tuple(ids.get(label) for label in range(len(classes))),
        objects=objects.take(objects.labels >= 0),
        notes=(*data.notes, *notes),
    )


def require_classes(owner: str | Path, wanted: Sequence[str], classes: Sequence[str]) -> list[str]:
    """The names from `--classes`, in the spelling that `owner` uses in its `classes`."""
    names = [wanted] if isinstance(wanted, str) else list(dict.fromkeys(wanted))
    places = class_places(owner, names, classes)
    if not places or min(places) < 0:
        unknown = [name for name, place in zip(names, places, strict=True) if place < 0]
        raise UserError(
            f"{owner} has no class {listing(unknown)}. For --classes, choose from "
            f"{listing(classes, 20)}."
        )
    return [classes[place] for place in places]


def class_places(path: str | Path, names: Sequence[str], classes: Sequence[str]) -> list[int]:
    """For each of a file's `names`, its index in `classes`, or -1.

    An exact name wins, so 'a' and 'A' can be two classes. Otherwise letter case is ignored,
    and '_' and '-' match a space.
    """
    wanted = [tidy(name) for name in classes]
    exact = {name: label for label, name in enumerate(wanted)}
    if len(exact) < len(wanted):
        twice = [name for name, count in Counter(wanted).items() if count > 1]
        raise UserError(f"{path}: the model has the class {listing(twice)} twice. List it once.")
    alike = defaultdict(list)
    for name in wanted:
        alike[_loose(name)].append(name)
    spellings = Counter(_loose(name) for name in names)

    labels = []
    for name in names:
        candidates = [name] if name in exact else alike[_loose(name)]
        if name not in exact and candidates and len(candidates) * spellings[_loose(name)] > 1:
            rivals = [other for other in names if _loose(other) == _loose(name)]
            raise UserError(
                f"{path}: the names {listing(rivals)} cannot be matched one to one with the "
                f"classes {listing(candidates)}. These names differ only in case, '_' or '-'. "
                "Use one spelling for each class."
            )
        labels.append(exact[candidates[0]] if candidates else -1)
    return labels


def tidy(name: object) -> str:
    """A name with plain spaces, none at its ends, and its accents in one Unicode form."""
    return re.sub(r"\s", " ", unicodedata.normalize("NFC", str(name))).strip()


def _loose(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").replace("-", " ").split())
