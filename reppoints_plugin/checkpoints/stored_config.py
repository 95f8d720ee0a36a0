"""Reads the config in a checkpoint. It is plain data, and only what scoring needs is used."""

import copy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mmengine.config import Config

from ..config.loading import apply_options, load_config
from ..config.oriented import make_oriented
from ..config.parts import coco_datasets, entries, pipelines
from ..config.size import input_size, set_size
from ..config.text import to_plain
from ..errors import UserError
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
    *("part", "subset", "more_labels"),
)


def clear_references(value: Any, trusted: Sequence[Any] = ()) -> None:
    """Clear the entries that name initial weights, other files or other machines."""
    for entry in (entry for entry in entries(value) if entry not in trusted):
        for key in entry.keys() & {*INITIAL_WEIGHTS, *_ELSEWHERE}:
            if key in ("init_cfg", "pretrained"):  # deleting them would restore a default
                entry[key] = None
            else:
                del entry[key]


def config_for(
    checkpoint: Checkpoint,
    named: str | Path | Config | None = None,
    size: int | Sequence[int] | None = None,
    options: Mapping[str, Any] | None = None,
) -> Config:
    """The config to score or predict with: the `named` one, or else the checkpoint's own.

    In both cases it uses the checkpoint's validation size, unless `options` or `size` changes that.
    """
    config = stored_config(checkpoint) if named is None else load_config(named)
    if checkpoint.settings.oriented:
        make_oriented(config)
    if checkpoint.settings.size and input_size(config):
        set_size(config, checkpoint.settings.size)
    apply_options(config, options)
    if size is not None:
        set_size(config, size)
    return config


def stored_config(checkpoint: Checkpoint) -> Config:
    """A config with the checkpoint's model, its data and its validation pipeline."""
    if name := published_name(checkpoint.path):
        return load_config(name)
    if checkpoint.config is None:
        raise UserError(
            f"{checkpoint.path} was not written by reppoints, so it has no config that is safe to "
            "read. Give its config too: `reppoints test CONFIG CHECKPOINT`, or --config CONFIG."
        )
    stored = to_plain(checkpoint.config)
    model = stored.get("model")
    pipeline = next(iter(pipelines(stored, "val") + pipelines(stored, "test")), None)
    if not (isinstance(model, dict) and isinstance(pipeline, list | tuple)):
        raise UserError(
            f"{checkpoint.path}: its config has no model, or no pipeline for validation or "
            "testing. Give a config too: `reppoints test CONFIG CHECKPOINT`, or --config CONFIG."
        )
    clear_references([model, pipeline])
    (model.get("data_preprocessor") or {}).pop("batch_augments", None)  # only training reads it
    for name in (*unadmitted(model, "model"), *unadmitted(pipeline, "pipeline")):
        raise UserError(
            f"{checkpoint.path}: its config uses {name!r}. For safety, a checkpoint may use only "
            "approved parts. Give the config that it was trained with: `reppoints test CONFIG "
            "CHECKPOINT`, or --config CONFIG."
        )
    loaders = {f"{role}_dataloader": _loader(stored, role, pipeline) for role in ("val", "test")}
    scales = stored.get("tta_scales")
    return Config(dict(loaders, model=model, tta_scales=scales, default_scope="mmdet"))


def _loader(stored: dict[str, Any], role: str, pipeline: Any) -> dict[str, Any]:
    """A new loader for the labels that the stored loader of this role names."""
    dataset = dict(type="CocoDataset", test_mode=True, pipeline=copy.deepcopy(list(pipeline)))
    found = coco_datasets(stored, role) or coco_datasets(stored, "val")
    if len(found) == 1:
        dataset |= {key: found[0][key] for key in _WHERE_LABELS_ARE if key in found[0]}
    return dict(dataset=dataset)
