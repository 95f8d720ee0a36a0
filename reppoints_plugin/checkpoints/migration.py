"""Converts checkpoints of format 1, and those of mmdet 2 and 3, to the current format.

No other code asks for a checkpoint's version.
"""

import ast
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from mmdet.datasets import CocoDataset

from ..config.data_setup import ann_file_of
from ..config.loading import load_config
from ..config.parts import coco_datasets
from ..config.settings import settings_of
from ..config.upgrade import upgrade_config
from ..data.provenance import TrainedOn
from ..settings import Settings
from .published import published_name

_MAX_LENGTH = 1_000_000  # of a config that is stored as text


def settings_meta(settings: Settings) -> dict[str, Any]:
    """The settings as `meta` stores them. The classes are where mmdet's tools look."""
    meta = asdict(settings)
    meta["dataset_meta"] = dict(classes=meta.pop("classes"))
    return meta


def migrate(path: Path, content: dict[str, Any]) -> None:
    """Update the keys, the settings and the data record in `content`, in place."""
    meta = content["meta"]
    content["state_dict"] = {_current_key(key): v for key, v in content["state_dict"].items()}
    config = run_config(path, meta)
    upgrade_config(config)
    settings = settings_of(config, _classes(path, meta))
    meta |= settings_meta(replace(settings, score_thr=meta.get("score_thr")))
    if meta.get("plain_config"):
        meta["trained_on"] = asdict(_trained_on(meta, config))


def _current_key(key: Any) -> str:
    """Drop the prefixes of wrappers, and move the offset layers of early DCN backbones."""
    bare = str(key).replace("_orig_mod.", "").removeprefix("module.")
    return bare.replace(".conv2_offset.", ".conv2.conv_offset.")


def _classes(path: Path, meta: dict[str, Any]) -> tuple[str, ...]:
    if published_name(path):
        return CocoDataset.METAINFO["classes"]
    described = meta.get("dataset_meta") or meta
    names = described.get("classes") or described.get("CLASSES")
    return tuple(names) if isinstance(names, list | tuple) else ()


def _trained_on(meta: dict[str, Any], config: dict[str, Any]) -> TrainedOn:
    """Format 1 stored no list of validation images, and at first no record of any images."""
    dataset: dict[str, Any] = next(iter(coco_datasets(config, "train")), {})
    is_divided = dataset.get("part") == "train"
    if "trained_on" not in meta:
        labels = str(ann_file_of(dataset)) if dataset else ""
        return TrainedOn(split_by_name=is_divided, label_file=labels)
    record = meta["trained_on"]
    if is_divided and not record["split_by_name"]:
        record["split_by_seen"] = True
        if (dataset.get("filter_cfg") or {}).get("filter_empty_gt"):
            meta["validated_on"] = None  # the empty images that training left out now join them
    return TrainedOn.read(record)


def run_config(path: Path, meta: dict[str, Any]) -> dict[str, Any]:
    """The config that trained the checkpoint at `path`, or {}. It is read, and never built."""
    if name := published_name(path):
        return load_config(name).to_dict()
    return meta.get("plain_config") or parse_config(meta.get("cfg") or meta.get("config"))


def parse_config(text: Any) -> dict[str, Any]:
    """Read a config that mmengine or mmcv stored as text, without running it.

    The result is empty unless the text holds only literals and `dict(...)`.
    """
    if not isinstance(text, str) or len(text) > _MAX_LENGTH:
        return {}
    try:
        return {
            line.targets[0].id: _value(line.value)
            for line in ast.parse(text).body
            if isinstance(line, ast.Assign) and isinstance(line.targets[0], ast.Name)
        }
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return {}


def _value(node: ast.expr) -> Any:
    match node:
        case ast.Call(func=ast.Name(id="dict"), args=[]):
            return {keyword.arg: _value(keyword.value) for keyword in node.keywords}
        case ast.Call(func=ast.Name(id="dict"), args=[mapping]):  # for keys that are not names
            return _value(mapping)
        case ast.Dict(keys=keys, values=values):
            return {key and _value(key): _value(v) for key, v in zip(keys, values, strict=True)}
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_value(item) for item in items]
    return ast.literal_eval(node)
