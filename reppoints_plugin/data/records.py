"""The three lists of a COCO file, and their fields as typed values."""

import json
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..errors import UserError

Record = dict[str, Any]
Id = int | float | str  # as the file spells it

_FLAGS = {"0": False, "false": False, "": False, "none": False, "1": True, "true": True}


class Records(NamedTuple):
    images: list[Record]
    annotations: list[Record]
    categories: list[Record]


def load_json(path: Path) -> Any:
    """Parse an annotation file, without its masks."""
    try:
        return json.loads(path.read_bytes(), object_hook=_without_mask)
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}. Check the annotation file's path.") from None
    except UnicodeDecodeError as error:
        raise UserError(f"{path}: byte {error.start} is not UTF-8. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path}: not valid JSON ({error}). Export the labels again.") from None


def load_records(path: Path) -> Records:
    """Read the lists. Only 'annotations' may be absent, as it is in an unlabelled test set."""
    content = load_json(path)
    if not isinstance(content, dict):
        raise UserError(
            f"{path}: not COCO JSON, which is one object with 'images', 'annotations' and "
            "'categories'. Export the labels as COCO JSON."
        )
    if content.get("annotations") is None:
        content["annotations"] = []
    for key in Records._fields:
        records = content.get(key)
        if not isinstance(records, list) or not all(type(item) is dict for item in records):
            raise UserError(
                f"{path}: '{key}' is missing or is not a list of objects. "
                "Export the labels as COCO JSON."
            )
    return Records(*(content[key] for key in Records._fields))


def _without_mask(record: Record) -> Record:
    # Polygons are most of a COCO file. Dropped as each is parsed, they never fill the memory.
    polygons = record.pop("segmentation", None)
    if polygons and isinstance(polygons, list) and not record.get("bbox"):
        try:
            points = np.hstack(polygons).astype(float).reshape(-1, 2)
            record["bbox"] = [*points.min(axis=0).tolist(), *np.ptp(points, axis=0).tolist()]
        except (TypeError, ValueError):
            pass  # The reader reports the missing box, and can say where it is.
    return record


def id_key(value: object) -> str:
    """One spelling for an id, so that 1, 1.0 and "1" are the same."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value).strip()


def id_order(value: Id) -> tuple[int, int, str]:
    """A sort key: whole numbers by value, however they are spelt, and then other ids."""
    key = id_key(value)
    return (0, int(key), "") if key.removeprefix("-").isdecimal() else (1, 0, key)


def to_number(value: Any) -> float:
    """A number, or a string that holds one. NaN for anything else."""
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def to_flag(value: object) -> bool | None:
    """A yes-or-no field, false when absent. None when it says neither."""
    return _FLAGS.get(id_key(value).lower()) if value else False


def required(path: Path, section: str, position: int, record: Record, key: str) -> Id:
    """A field that must be a number or some text."""
    value = record.get(key)
    if not isinstance(value, int | float | str) or not str(value).strip():
        raise bad_field(path, section, position, record, key, "a number or text")
    return value


def bad_field(
    path: Path, section: str, position: int, record: Record, key: str, wanted: str
) -> UserError:
    """The error for one field that cannot be read."""
    found = f"no '{key}'"
    if key in record:
        found = f"'{key}': {json.dumps(record[key], ensure_ascii=False)[:80]}"
    return UserError(
        f"{path}: {section}[{position}] has {found}, where {wanted} is needed. "
        "Correct that entry, or export the labels again."
    )
