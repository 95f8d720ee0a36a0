"""Settings that change what a model computes, but not the names or shapes of its weights."""

import inspect
from collections.abc import Iterator
from typing import Any, NamedTuple

from mmengine.config import Config

from ..config.oriented import is_oriented
from ..config.parts import is_type
from ..head.head import RepPointsHead
from ..models.timm_backbone import RESNET_KEYS
from ..models.timm_model import TimmModel
from .files import Checkpoint
from .migration import run_config

_PARTS = ("data_preprocessor", "backbone", "neck", "bbox_head", "roi_head")
# These settings may differ. All others are compared, so that a new setting is never missed.
_HARMLESS = {
    *("type", "_scope_", "_delete_", "in_channels", "num_classes", "train_cfg", "test_cfg"),
    *("init_cfg", "pretrained", "checkpoint_path", "pretrained_cfg_overlay", "cache_dir"),
    *("convert_weights", "zero_init_residual", "frozen_stages", "norm_eval", "requires_grad"),
    *("gradient_mul", "moment_mul", "momentum", "batch_augments", "pad_mask", "boxtype2tensor"),
    *("backend", "with_cp", "inplace", "im2col_step", "non_blocking", "pad_size_divisor"),
    *("freeze_stem", "bn_momentum"),
}
_SAME_LAYER = {"SyncBN": "BN", "BN2d": "BN", "FrozenBN": "BN", "Conv2d": "Conv"}
_ADOPTED = ("residual_towers", "center_init", "point_base_scale", "transform_method")
# These converters take the same losses, so one can replace another.
_ALIKE_CONVERTERS = ("moment", "minmax", "partial_minmax")


class Difference(NamedTuple):
    """One setting, such as 'model.bbox_head.center_init', in a checkpoint and in a config."""

    key: str
    trained: Any
    configured: Any

    def __str__(self) -> str:
        return f"{self.key}={self.trained!r}, but the config has {self.configured!r}"


def differences(model: Any, config: Config, checkpoint: Checkpoint) -> list[Difference]:
    """The settings of `model`, built from `config`, that differ from those in `checkpoint`."""
    trained = _trained_model(checkpoint)
    found: list[Difference] = []
    for part in _PARTS:
        built = getattr(model, part, None)
        before, now = trained.get(part), config.model.get(part)
        if not (isinstance(before, dict) and isinstance(now, dict)):
            continue
        defaults = _defaults(type(built))
        if isinstance(built, TimmModel):  # it passes extra options to timm
            defaults |= dict.fromkeys({*before, *now} - {*RESNET_KEYS, *defaults})
        if part == "bbox_head":  # if they are not given, the strides are measured
            defaults["point_strides"] = getattr(built, "point_strides", None)
        found += _compare(f"model.{part}", defaults | before, defaults | dict(now))
    return found


def adopt_head_settings(config: Config, checkpoint: Checkpoint, chosen: Any = ()) -> str:
    """Copy the head settings of `checkpoint` into `config`, and say what changed.

    The user set the keys in `chosen`, such as 'model.bbox_head.center_init', so they stay.
    """
    head, trained = config.model.get("bbox_head"), _trained_model(checkpoint).get("bbox_head")
    ours = head and head.get("type") == "reppoints_plugin.RepPointsHead"
    if not (ours and isinstance(trained, dict) and is_type(trained, "RepPointsHead")):
        return ""
    before, now = (_defaults(RepPointsHead) | dict(h) for h in (trained, head))
    adopted = []
    if is_oriented(config) and not checkpoint.settings.oriented:  # its points must start on a grid
        before["center_init"] = now["center_init"]
    for key in _ADOPTED:
        if before[key] == now[key] or f"model.bbox_head.{key}" in chosen:
            continue
        if key != "transform_method" or all(h[key] in _ALIKE_CONVERTERS for h in (before, now)):
            head[key] = before[key]
            adopted.append(f"{key}={before[key]!r}")
    return f"The head copies {', '.join(adopted)} from {checkpoint.path.name}." if adopted else ""


def _trained_model(checkpoint: Checkpoint) -> dict[str, Any]:
    config = run_config(checkpoint.path, checkpoint.meta)
    model = config.get("model")
    if not isinstance(model, dict):
        return {}
    if "val_dataloader" not in config and checkpoint.config is None:
        return dict(bbox_head=model.get("bbox_head"))  # mmdet 2 had other keys for other parts.
    return model


def _defaults(kind: type) -> dict[str, Any]:
    """The default arguments of a class, including those of its parent classes."""
    return {
        name: parameter.default
        for parent in reversed(kind.__mro__)
        for name, parameter in inspect.signature(parent.__init__).parameters.items()  # type: ignore[misc]
        if parameter.default is not parameter.empty
    }


def _compare(key: str, before: Any, now: Any) -> Iterator[Difference]:
    if isinstance(before, dict) and isinstance(now, dict):
        if key.endswith("_cfg"):  # a layer
            yield from _compare(f"{key}.type", before.get("type"), now.get("type"))
        for name in sorted((before.keys() & now.keys()) - _HARMLESS):
            if "loss_" not in name and "drop" not in name:
                yield from _compare(f"{key}.{name}", before[name], now[name])
    elif _normalised(before) != _normalised(now):
        yield Difference(key, before, now)


def _normalised(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_normalised(item) for item in value]
    return _SAME_LAYER.get(value, value) if isinstance(value, str) else value
