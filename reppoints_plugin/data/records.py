"""Reads ids, numbers and flags, which label files write in many ways."""

import math
from typing import Any

Id = int | float | str  # as the file writes it

_FLAGS = {"0": False, "false": False, "": False, "none": False, "1": True, "true": True}


def id_key(value: object) -> str:
    """One spelling for an id, so that 1, 1.0 and "1" are the same."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value).strip()


def id_order(value: Id) -> tuple[int, int, str]:
    """A sort key: whole numbers by value, even if they are text, and then other ids."""
    key = id_key(value)
    return (
        (0, int(key), "") if key.removeprefix("-").isdecimal() and len(key) < 100 else (1, 0, key)
    )


def to_number(value: Any) -> float:
    """A number, or a string that holds one. NaN for anything else."""
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def to_flag(value: object) -> bool | None:
    """A yes-or-no field, false when absent. None when it says neither."""
    return _FLAGS.get(id_key(value).lower()) if value else False
