"""The config inside a checkpoint: plain data, of which only what scoring needs is read back."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.config import Config

from ..config.data_setup import follow_crowding
from ..config.flips import flips
from ..config.loading import entries, is_type, load_config
from ..config.size import input_size, set_size, validated_size
from ..errors import UserError
from ..urls import without_secrets
from .admitted import unadmitted
from .files import Checkpoint
from .published import published_name

INITIAL_WEIGHTS = (
    "init_cfg",
    "pretrained",
    "checkpoint_path",
    "pretrained_cfg_overlay",
    "cache_dir",
)
_ELSEWHERE = ("_scope_", "backend_args", "file_client_args", "with_seg", "with_mask")
_WHERE_LABELS_ARE = (
    *("data_root", "ann_file", "data_prefix", "label_format"),
    *("part", "subset", "keep_in_train"),
)


def to_plain(value: Any) -> Any:
    """Turn a config's values into dicts, lists, tuples, strings and numbers."""
    if isinstance(value, dict):
        return {to_plain(key): to_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(to_plain, value))
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, str):
        return without_secrets(value)
    if value is None or isinstance(value, int | float):
        return value
    return getattr(value, "__name__", str(value))  # a class, or a path


def disarm(value: Any, trusted: Sequence[Any] = ()) -> None:
    """Clear the entries that name initial weights, other files or other machines."""
    for entry in (entry for entry in entries(value) if entry not in trusted):
        for key in entry.keys() & {*INITIAL_WEIGHTS, *_ELSEWHERE}:
            if key in ("init_cfg", "pretrained"):  # left out, they have a default
                entry[key] = None
            else:
                del entry[key]


def config_for(
    checkpoint: Checkpoint, config: str | Path | Config | None = None, size: Any = None
) -> Config:
    """Give the config to score or predict with: the named one, or else the checkpoint's own.

    Either way it has the checkpoint's `flip`, `tile` and caps on detections, and `size` or else
    the validated size.
    """
    settings = stored_config(checkpoint) if config is None else load_config(config)
    if run := checkpoint.run_config:
        if size is None and input_size(settings):
            size = validated_size(run)
        settings.flip, settings.tile = flips(run), run.get("tile")
        follow_crowding(settings, 0, run)
    if size is not None:
        set_size(settings, size)
    return settings


def stored_config(checkpoint: Checkpoint) -> Config:
    """Give the model that `checkpoint` describes, and its data, prepared as in validation."""
    if name := published_name(checkpoint.path):
        return load_config(name)
    if checkpoint.config is None:
        raise UserError(
            f"{checkpoint.path}: comes from elsewhere, so it has no config that is safe to read. "
            "Name the config too: `reppoints test CONFIG CHECKPOINT`, or --config."
        )
    stored = to_plain(checkpoint.config)
    val, test = stored.get("val_dataloader"), stored.get("test_dataloader")
    model = stored.get("model")
    pipeline = next((e["pipeline"] for e in entries([val, test]) if e.get("pipeline")), None)
    if not (isinstance(model, dict) and isinstance(pipeline, list | tuple)):
        raise UserError(
            f"{checkpoint.path}: its config has no model, or no pipeline for validation or "
            "testing. Name a config too (CONFIG, or --config)."
        )
    disarm([model, pipeline])
    for entry in entries(model):
        entry.pop("batch_augments", None)  # only training reads it
    for name in (*unadmitted(model, "model"), *unadmitted(pipeline, "pipeline")):
        raise UserError(
            f"{checkpoint.path}: its config names {name!r}, which is not among the parts that a "
            "checkpoint may build: code is never loaded on a checkpoint's word. Name the config "
            "that it was trained with too (CONFIG, or --config)."
        )
    return Config(
        dict(
            model=model,
            val_dataloader=_loader(val or test, pipeline),
            test_dataloader=_loader(test or val, pipeline),
            tta_scales=stored.get("tta_scales"),
            flip=flips(stored),
            tile=stored.get("tile"),
            default_scope="mmdet",
        )
    )


def _loader(stored: dict[str, Any], pipeline: Any) -> dict[str, Any]:
    """A loader of our own making, for the labels that the stored one names."""
    dataset = dict(type="CocoDataset", test_mode=True, pipeline=copy.deepcopy(list(pipeline)))
    found = [entry for entry in entries(stored) if is_type(entry, "CocoDataset")]
    if len(found) == 1:
        dataset |= {key: found[0][key] for key in _WHERE_LABELS_ARE if key in found[0]}
    return dict(
        batch_size=stored.get("batch_size", 1),
        num_workers=min(stored.get("num_workers", 0), 8),
        sampler=dict(type="DefaultSampler", shuffle=False),
        dataset=dataset,
    )
