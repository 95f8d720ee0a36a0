"""A file's categories as classes, and their match by name with a model's classes."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..errors import UserError
from .notes import Note, listing, note
from .records import Id, Record, id_key, id_order, required


class Categories(NamedTuple):
    names: tuple[str, ...]  # in the order of their ids
    ids: tuple[Id, ...]  # the id that results carry, for each name
    labels: dict[str, int]  # from the key of every id to its place in `names`
    notes: list[Note]


def read_categories(path: Path, records: list[Record], uses: Counter[str]) -> Categories:
    """Drop Roboflow's parent category and merge equal names. `uses` counts objects by id key."""
    entries: list[tuple[Id, str, str]] = []
    names_by_key: dict[str, str] = {}
    for position, record in enumerate(records):
        category_id = required(path, "categories", position, record, "id")
        name = _tidy(required(path, "categories", position, record, "name"))
        other = names_by_key.setdefault(id_key(category_id), name)
        if other != name:
            raise UserError(
                f"{path}: the categories {other!r} and {name!r} share the id {category_id}. "
                "Give each class its own id."
            )
        entries.append((category_id, name, _tidy(record.get("supercategory") or "none")))

    parents = {parent for _, _, parent in entries}
    ids_by_name: dict[str, list[Id]] = defaultdict(list)
    dropped = []
    for category_id, name, parent in sorted(entries, key=lambda entry: id_order(entry[0])):
        if name != parent == "none" and name in parents and not uses[id_key(category_id)]:
            dropped.append(repr(name))
        else:
            ids_by_name[name].append(category_id)

    merged = [repr(name) for name, ids in ids_by_name.items() if len(ids) > 1]
    return Categories(
        names=tuple(ids_by_name),
        ids=tuple(max(ids, key=lambda i: uses[id_key(i)]) for ids in ids_by_name.values()),
        labels={id_key(i): label for label, ids in enumerate(ids_by_name.values()) for i in ids},
        notes=note("unused parent categories dropped", dropped)
        + note("names listed twice, merged", merged),
    )


def match_classes(path: Path, names: Sequence[str], classes: Sequence[str]) -> list[int]:
    """For each of a file's `names`, its place in `classes`, or -1.

    An exact name wins, so 'a' and 'A' can be two classes. Otherwise letter case is ignored.
    """
    wanted = [_tidy(name) for name in classes]
    exact = {name: label for label, name in enumerate(wanted)}
    if len(exact) < len(wanted):
        twice = [name for name, count in Counter(wanted).items() if count > 1]
        raise UserError(f"{path}: the model's classes hold {listing(twice)} twice. List each once.")
    alike = defaultdict(list)
    for name in wanted:
        alike[name.casefold()].append(name)
    spellings = Counter(name.casefold() for name in names)

    labels = []
    for name in names:
        candidates = [name] if name in exact else alike[name.casefold()]
        if name not in exact and candidates and len(candidates) * spellings[name.casefold()] > 1:
            rivals = [other for other in names if other.casefold() == name.casefold()]
            raise UserError(
                f"{path}: matching {listing(rivals)} to the classes {listing(candidates)} is "
                "ambiguous, as they differ only in letter case. Spell each class one way."
            )
        labels.append(exact[candidates[0]] if candidates else -1)
    if max(labels, default=-1) < 0:
        raise UserError(
            f"{path}: none of its classes ({listing(names)}) is among the model's "
            f"({listing(classes)}). Use data and a model that share class names."
        )
    return labels


def _tidy(name: object) -> str:
    # macOS writes an accent as a separate character.
    return unicodedata.normalize("NFC", str(name)).strip()
