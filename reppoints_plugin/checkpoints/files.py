"""A detector's checkpoint: what it holds, and reading and writing one."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..config.text import to_plain
from ..data.provenance import TrainedOn
from ..errors import UserError
from ..files import atomic_write
from ..settings import FORMAT_VERSION, Settings, require_known_format
from .migration import migrate, settings_meta
from .reader import LOG_CLASSES, read_file
from .sources import locate

_MAX_CONFIG_VALUES = 2_000_000


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint in the current format, whichever release of ours or of mmdet wrote its file."""

    path: Path
    content: dict[str, Any]

    @property
    def meta(self) -> dict[str, Any]:
        """mmengine's `meta` entry."""
        return self.content["meta"]

    @property
    def settings(self) -> Settings:
        return Settings.read(self.path, self.meta | self.meta.get("dataset_meta", {}))

    @property
    def trained_on(self) -> TrainedOn:
        return TrainedOn.read(self.meta.get("trained_on"))

    @property
    def config(self) -> dict[str, Any] | None:
        """The run's config as plain data, not yet checked. Only our checkpoints have it."""
        return self.meta.get("plain_config") or None


def model_meta(config: Any, settings: Settings) -> dict[str, Any]:
    """The entries of `meta` that describe a model."""
    return dict(settings_meta(settings), plain_config=to_plain(config.to_dict()))


def read_checkpoint(source: str | Path) -> Checkpoint:
    """Read a path, a published model's name, a URL or `hf://OWNER/NAME/FILE`."""
    path = locate(source)
    content = read_file(path)
    if isinstance(content, dict) and "state_dict" not in content:
        content = dict(state_dict=content)
    weights = content.get("state_dict") if isinstance(content, dict) else None
    if not (isinstance(weights, dict) and weights and all(map(torch.is_tensor, weights.values()))):
        raise UserError(f"{path}: the file has no `state_dict` of weights. Give a checkpoint.")
    require_known_format(path, version := content.get("format_version", 1))
    if broken := _not_finite(weights):
        raise UserError(
            f"{path}: the weight {broken} is not finite (NaN or infinite). The file is damaged, or "
            "its training diverged. Use another checkpoint."
        )
    try:
        content["meta"] = dict(content.get("meta") or {})
        _require_bounded(path, dict(content["meta"].get("plain_config") or {}))
        if version < FORMAT_VERSION:
            migrate(path, content)
    except UserError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise UserError(
            f"{path}: the `meta` entry of this file was not written by mmdet or by this package. "
            "If you trust the file, load it yourself and save only its `state_dict`."
        ) from error
    return Checkpoint(path, content)


def _require_bounded(path: Path, config: dict[str, Any]) -> None:
    """Limit the config's size. A small pickle can contain itself, or a billion references."""
    waiting, count = [config], 0
    while waiting:
        value = waiting.pop()
        if isinstance(value, dict | list | tuple):
            waiting += value.values() if isinstance(value, dict) else value
            count += len(value)
        if count > _MAX_CONFIG_VALUES:
            raise UserError(
                f"{path}: its config is over the limit of {_MAX_CONFIG_VALUES:,} values. If you "
                "trust the file, load it yourself and save only its `state_dict`."
            )


def _not_finite(weights: dict[str, Tensor]) -> str | None:
    return next((key for key, value in weights.items() if not value.isfinite().all()), None)


def write_checkpoint(path: str | Path, content: dict[str, Any], owner: str | None = None) -> None:
    """Replace `path` as `atomic_write` does, unless `read_checkpoint` would refuse the result."""
    if broken := _not_finite(content["state_dict"]):
        raise UserError(
            f"{path} was not written, because training diverged and {broken} is not finite. Any "
            "earlier version is intact. Lower optim_wrapper.optimizer.lr, and start again."
        )
    # Save to memory first. torch's own writer would hide the OSError of a full disk.
    buffer = io.BytesIO()
    torch.save(dict(content, format_version=FORMAT_VERSION), buffer)
    buffer.seek(0)
    if code := set(torch.serialization.get_unsafe_globals_in_checkpoint(buffer)) - {*LOG_CLASSES}:
        raise UserError(
            f"{path} was not written, because it would hold code ({min(code)}), which is unsafe. "
            "A hook or a scheduler probably added it. Change that class so that it saves only "
            "tensors and plain data."
        )
    with atomic_write(path, owner) as file:
        file.write(buffer.getbuffer())
