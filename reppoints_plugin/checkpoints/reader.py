"""Reads every weights file. It returns tensors and plain data, and never runs code."""

import pickle
import re
import zipfile
from pathlib import Path
from typing import Any, BinaryIO

import safetensors.torch
import torch

from ..errors import UserError
from ..files import MAX_BYTES
from . import legacy

# The classes of the logs that mmengine and mmcv save with their tensors. We never read these logs.
LOG_CLASSES = [
    "mmengine.logging.history_buffer.HistoryBuffer",
    *(
        f"mmengine.logging.history_buffer.HistoryBuffer.{name}"
        for name in ("min", "max", "mean", "current")
    ),
    "builtins.getattr",
    "numpy.ndarray",
    "numpy.dtype",
    *(
        f"numpy.{core}.multiarray.{name}"
        for core in ("core", "_core")
        for name in ("_reconstruct", "scalar")
    ),
]
_FOLDER = 0x10  # MS-DOS's attribute, in a zip entry


class Inert:
    """Takes the place of a pickled class or function, and does nothing."""

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, _: Any) -> None:
        pass


def read_file(path: Path) -> Any:
    """Read a `torch.save` or safetensors file on to the CPU."""
    try:
        with path.open("rb") as file:
            return read_weights(file, str(path))
    except OSError as error:
        raise UserError(
            f"{path} cannot be read ({error.strerror}). Check its permissions."
        ) from error


def read_weights(file: BinaryIO, name: str) -> Any:
    """Like `read_file`, but for an open file. Messages call it `name`."""
    start = file.read(9)
    file.seek(0)
    try:
        if start.startswith(b"PK\x03\x04"):
            _check_archive(file, name)
        elif start == legacy.MAGIC:
            file = legacy.as_zip(file)
        elif start[8:] == b"{":  # safetensors: the length of a JSON header, then the header
            return safetensors.torch.load(file.read())
        with torch.serialization.safe_globals([(Inert, kind) for kind in LOG_CLASSES]):
            return torch.load(file, map_location="cpu", weights_only=True)
    except UserError:
        raise
    except Exception as error:  # a damaged file fails in many ways
        raise UserError(f"{name}: {_cause(name, start, error)}") from error


def _check_archive(file: BinaryIO, name: str) -> None:
    """Compare every entry with its checksum, which torch writes but never reads."""
    with zipfile.ZipFile(file) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > MAX_BYTES:
            raise UserError(
                f"{name}: the file unpacks to over {MAX_BYTES >> 30} GiB, which is the limit. Give "
                "a detector's checkpoint."
            )
        # torch reads nothing from an entry that is marked as a folder, and leaves its tensor unset.
        marked = any(e.file_size and e.external_attr & _FOLDER for e in archive.infolist())
        if marked or archive.testzip() is not None:
            raise UserError(
                f"{name}: the file is damaged, as its checksum is wrong. Copy or download it again."
            )
    file.seek(0)


def _cause(name: str, start: bytes, error: Exception) -> str:
    if name.endswith(".onnx") or re.match(rb"\x08.\x12", start, re.DOTALL):
        return "this is an ONNX model. Give the .pth checkpoint that it was exported from."
    if name.endswith(".py"):
        return "this is a config, but a checkpoint is needed here, such as a run's best.pth."
    if start.startswith(b"version h"):
        return "this is a Git LFS pointer, and not the file itself. Run `git lfs pull`."
    pickled = start.startswith((b"PK", b"\x80")) and isinstance(error, pickle.UnpicklingError)
    if pickled and (named := re.search(r"GLOBAL (\S+)", str(error))):
        return (
            f"the file is refused, because loading it would run code ({named[1]}). If you trust "
            "the file, load it yourself and save only its `state_dict`."
        )
    return "this is not a PyTorch checkpoint, or it is damaged or incomplete. Copy it again."
