"""A detector's checkpoint: what it holds, and reading and writing one."""

import io
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from mmdet.datasets import CocoDataset
from torch import Tensor

from ..config.loading import load_config
from ..data.provenance import trained_on_of_format_1
from ..errors import UserError
from ..files import atomic_write
from .config_text import parse_config
from .published import published_name
from .reader import LOG_CLASSES, read_file
from .sources import locate

FORMAT_VERSION = 1
_MAX_CONFIG_VALUES = 2_000_000


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint of ours, or of mmdet 2 or 3. `content['state_dict']` has today's key names."""

    path: Path
    content: dict[str, Any]

    @property
    def meta(self) -> dict[str, Any]:
        """mmengine's `meta` entry."""
        return _dict_at(self.content, "meta")

    @property
    def classes(self) -> tuple[str, ...] | None:
        """The class names, in the order of the class layer."""
        if published_name(self.path):
            return CocoDataset.METAINFO["classes"]
        described = _dict_at(self.meta, "dataset_meta") or self.meta
        names = described.get("classes") or described.get("CLASSES")
        if isinstance(names, list | tuple) and all(isinstance(name, str) for name in names):
            return tuple(names)
        return None

    @cached_property
    def config(self) -> dict[str, Any] | None:
        """The run's config as plain data, not yet checked. Only our checkpoints have it."""
        config = _dict_at(self.meta, "plain_config")
        waiting, count = [config], 0
        while waiting:  # a small pickle can hold itself, or one list a billion times
            value = waiting.pop()
            if isinstance(value, dict | list | tuple):
                waiting += value.values() if isinstance(value, dict) else value
                count += len(value)
            if count > _MAX_CONFIG_VALUES:
                raise UserError(
                    f"{self.path}: its config is over the limit of {_MAX_CONFIG_VALUES:,} values. "
                    "If you trust the file, load it yourself and save only its `state_dict`."
                )
        return config or None

    @cached_property
    def run_config(self) -> dict[str, Any]:
        """The run's config, also that of mmdet's, or {}. It is compared with, and never built."""
        if name := published_name(self.path):
            return load_config(name).to_dict()
        return self.config or parse_config(self.meta.get("cfg") or self.meta.get("config"))

    @property
    def score_thr(self) -> float | None:
        """The score threshold that gave the best F1 in validation."""
        value = self.meta.get("score_thr")
        return float(value) if isinstance(value, int | float) and 0 <= value <= 1 else None

    @property
    def trained_on(self) -> dict[str, Any] | None:
        """The run's record of its training images, or else what its config tells of them."""
        if record := _dict_at(self.meta, "trained_on"):
            return record
        return trained_on_of_format_1(self.config) if self.config else None


def _dict_at(parent: dict[str, Any], key: str) -> dict[str, Any]:
    return parent[key] if isinstance(parent.get(key), dict) else {}


def read_checkpoint(source: str | Path) -> Checkpoint:
    """Read a path, a published model's name, a URL or `hf://OWNER/NAME/FILE`."""
    path = locate(source)
    content = read_file(path)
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
    if broken := _not_finite(weights):
        raise UserError(
            f"{path}: {broken} is not finite, so the file is damaged or its training diverged. "
            "Use another checkpoint."
        )
    content["state_dict"] = {_todays_key(str(key)): value for key, value in weights.items()}
    return Checkpoint(path, content)


def _todays_key(key: str) -> str:
    """Drop the prefixes of wrappers, and move the offset layers of early DCN backbones."""
    bare = key.replace("_orig_mod.", "").removeprefix("module.")
    return bare.replace(".conv2_offset.", ".conv2.conv_offset.")


def _not_finite(weights: dict[str, Tensor]) -> str | None:
    return next((key for key, value in weights.items() if not value.isfinite().all()), None)


def write_checkpoint(path: str | Path, content: dict[str, Any], owner: str | None = None) -> None:
    """Replace `path` as `atomic_write` does, unless `read_checkpoint` would refuse the result."""
    if broken := _not_finite(content["state_dict"]):
        raise UserError(
            f"{path}: not written, because training diverged and {broken} is not finite. Any "
            "earlier version is intact. Lower optim_wrapper.optimizer.lr, and start again."
        )
    # Through memory, a full disk is a plain OSError, which torch's own writer would disguise.
    buffer = io.BytesIO()
    torch.save(dict(content, format_version=FORMAT_VERSION), buffer)
    buffer.seek(0)
    if code := set(torch.serialization.get_unsafe_globals_in_checkpoint(buffer)) - {*LOG_CLASSES}:
        raise UserError(
            f"{path}: not written, because it would hold code ({min(code)}) and so be refused. "
            "Make the hook or the scheduler that adds this save only tensors and plain data."
        )
    with atomic_write(path, owner) as file:
        file.write(buffer.getbuffer())
