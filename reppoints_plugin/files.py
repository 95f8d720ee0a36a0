"""The one way files are written: whole, or not at all."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from .errors import UserError


@contextmanager
def atomic_write(path: str | Path) -> Iterator[BinaryIO]:
    """Give a file that replaces `path` once the block ends without an error.

    After a crash, a kill or a full disk, `path` holds either its old content or the new one.
    """
    path = Path(path)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise UserError(
            f"{path}: cannot be written ({error.strerror or error}); any earlier version is "
            "intact. Free some space, or choose another folder."
        ) from error


def remove_partial_files(folder: Path) -> None:
    """Delete what killed writers left in `folder`. Nobody else may be writing there."""
    for partial in folder.glob(".*.partial"):
        partial.unlink()


def write_json(path: str | Path, value: Any, indent: int | None = None) -> None:
    """Write `value` as UTF-8 JSON."""
    with atomic_write(path) as file:
        file.write(json.dumps(value, indent=indent, ensure_ascii=False).encode() + b"\n")
