"""The one reader and the one writer of checkpoints. Reading never runs code from the file."""

import io
import pickle
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..errors import UserError
from ..files import atomic_write

FORMAT_VERSION = 1

# What mmengine's and mmcv's files name beside their tensors: logs, which nothing here reads.
_LOG_CLASSES = [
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


class _Inert:
    """Takes the place of a pickled class or function, and does nothing."""

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, _: Any) -> None:
        pass


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint of ours, or of mmdet 2 or 3. `content['state_dict']` has today's key names."""

    path: Path
    content: dict[str, Any]

    @property
    def meta(self) -> dict[str, Any]:
        """mmengine's `meta` entry."""
        return self.content.get("meta") or {}

    @property
    def classes(self) -> tuple[str, ...] | None:
        """The class names, in the order of the class layer."""
        described = self.meta.get("dataset_meta") or self.meta
        names = described.get("classes") or described.get("CLASSES")
        if isinstance(names, list | tuple) and all(isinstance(name, str) for name in names):
            return tuple(names)
        return None

    @property
    def config(self) -> dict[str, Any] | None:
        """The run's config as plain data, not yet checked. Only our checkpoints have it."""
        return self.meta.get("plain_config")


def read_checkpoint(path: str | Path) -> Checkpoint:
    """Read tensors and plain data from `path`."""
    path = Path(path)
    if not path.is_file():
        raise UserError(f"{path}: no such checkpoint. Give a .pth file, such as a run's best.pth.")
    try:
        with torch.serialization.safe_globals([(_Inert, name) for name in _LOG_CLASSES]):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged file fails in many ways
        named = isinstance(error, pickle.UnpicklingError) and re.search(r"GLOBAL (\S+)", str(error))
        if named:
            raise UserError(
                f"{path}: refused, because loading it would run code ({named[1]}). If you trust "
                "the file, load it yourself and save only its `state_dict`."
            ) from error
        raise UserError(
            f"{path}: is not a PyTorch checkpoint, or is cut short. Copy or download it again."
        ) from error

    if isinstance(content, dict) and "state_dict" not in content:
        content = dict(state_dict=content)
    weights = content.get("state_dict") if isinstance(content, dict) else None
    if not (isinstance(weights, dict) and weights and all(map(torch.is_tensor, weights.values()))):
        raise UserError(f"{path}: holds no `state_dict` of weights. Give a detector's checkpoint.")
    if content.get("format_version", FORMAT_VERSION) != FORMAT_VERSION:
        raise UserError(
            f"{path}: has format version {content['format_version']}, and this release reads "
            f"version {FORMAT_VERSION}. Upgrade reppoints-plugin."
        )
    content["state_dict"] = {_todays_key(key): value for key, value in weights.items()}
    return Checkpoint(path, content)


def _todays_key(key: str) -> str:
    """Drop the prefix of a parallel wrapper, and move the offset layers of early DCN backbones."""
    return re.sub(r"\.conv2_offset\.", ".conv2.conv_offset.", key.removeprefix("module."))


def write_checkpoint(path: str | Path, content: dict[str, Any]) -> None:
    """Replace `path`, unless a weight is not finite."""
    weights: dict[str, Tensor] = content["state_dict"]
    if broken := [key for key, value in weights.items() if not value.isfinite().all()]:
        raise UserError(
            f"{path}: not written, because training diverged and {broken[0]} is not finite. Any "
            "earlier version is intact. Lower optim_wrapper.optimizer.lr, and start again."
        )
    # Through memory, a full disk is a plain OSError, which torch's own writer would disguise.
    buffer = io.BytesIO()
    torch.save(dict(format_version=FORMAT_VERSION, **content), buffer)
    with atomic_write(path) as file:
        file.write(buffer.getbuffer())
