"""The recipe that a run began with, for resuming it after the shipped configs have changed."""

import hashlib
from functools import cache
from pathlib import Path
from typing import Any

from mmengine.config import Config

from .. import __version__
from ..config.loading import LOADERS, SHIPPED, entries
from ..config.pipelines import name_pipelines
from ..errors import UserError
from .admitted import is_recipe_hook, unadmitted
from .files import Checkpoint
from .stored_config import INITIAL_WEIGHTS, disarm, to_plain

# What decides a run's results: whole entries, or those of their keys that are listed. All else
# says where and how fast it runs, or what it logs, and is never taken from a checkpoint.
RECIPE: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("model", "param_scheduler", "auto_scale_lr", "custom_hooks"), ()),
    **dict.fromkeys(("flip", "mosaic", "tile", "from_scratch", "tta_scales"), ()),
    "optim_wrapper": (
        "optimizer",
        "paramwise_cfg",
        "clip_grad",
        "accumulative_counts",
        "constructor",
    ),
    "train_cfg": ("max_epochs", "val_interval", "val_begin", "dynamic_intervals"),
    "train_dataloader": ("dataset", "batch_size", "sampler", "batch_sampler"),
    "val_dataloader": ("dataset",),
    "test_dataloader": ("dataset",),
}
_OF_A_DATASET = ("pipeline", "filter_cfg")  # its other keys say where the data is


@cache
def release() -> str:
    """The version, and a hash of the shipped configs, which also change between versions."""
    texts = b"".join(path.read_bytes() for path in sorted(SHIPPED.rglob("*.py")))
    return f"{__version__}+{hashlib.sha256(texts).hexdigest()[:12]}"


def recipe_hooks(config: Any) -> list[Any]:
    """The custom hooks that change what is learned."""
    return [hook for hook in config.get("custom_hooks") or [] if is_recipe_hook(hook)]


def keep_recipe(config: Config, checkpoint: Checkpoint) -> bool:
    """Give `config` the recipe of a run that another release began, and say whether it is one.

    Within a release, any difference is the user's doing, so it is left to be refused.
    """
    saved = to_plain(checkpoint.config or {})
    same_model = any(_backbone(saved)) and _backbone(saved) == _backbone(config)
    if checkpoint.meta.get("release") == release() or not same_model:
        return False
    _admit(saved, to_plain(config._cfg_dict), checkpoint.path)
    _complete(saved, config)
    for key, parts in RECIPE.items():
        if not parts:
            _take(config._cfg_dict, saved, key)
        elif config.get(key) and saved.get(key):
            config[key] = dict(config[key])  # two loaders may be one object
            for part in parts:
                _take(config[key], saved[key], part)
    name_pipelines(config)
    return True


def _admit(saved: dict[str, Any], named: dict[str, Any], path: Path) -> None:
    """Clear `saved` of files and of hooks that only watch, and refuse code that `named` lacks."""
    saved["custom_hooks"] = recipe_hooks(saved)
    for loader in LOADERS:
        for source in _sources(saved, loader) + _sources(named, loader):
            for name in source.keys() - {*_OF_A_DATASET}:
                del source[name]
    trusted = list(entries(named))
    for key, parts in RECIPE.items():
        for place in parts or [key]:
            value, own = (((c.get(key) or {}) if parts else c).get(place) for c in (saved, named))
            if value in (None, own):
                continue
            disarm(value, trusted)
            for name in unadmitted(value, place, trusted):
                raise UserError(
                    f"{path}: its run uses {name!r} otherwise than this config, and "
                    "code is never loaded on a checkpoint's word. If the run is yours, resume it "
                    f"with {path.with_name('resolved_config.py')} as the config."
                )


def _complete(saved: dict[str, Any], config: Config) -> None:
    """Fill in from `config` what `_admit` cleared."""
    backbone = config.model.backbone
    saved["model"]["backbone"] |= {key: backbone[key] for key in INITIAL_WEIGHTS if key in backbone}
    saved["custom_hooks"] += [h for h in config.get("custom_hooks") or [] if not is_recipe_hook(h)]
    for key in LOADERS:
        before, now = _sources(saved, key), _sources(config, key)
        if len(before) != len(now):  # other data, which is refused as such
            saved[key] = None
        for own, source in zip(before, now, strict=False):
            own |= {name: source[name] for name in source if name not in _OF_A_DATASET}


def _take(target: Any, source: dict[str, Any], key: str) -> None:
    if to_plain(source.get(key)) == to_plain(target.get(key)):  # the target's may hold classes
        return
    if source.get(key) in (None, []):
        target.pop(key, None)
    else:
        target[key] = source[key]


def _backbone(config: Any) -> list[Any]:
    """What tells another model from another recipe for the same one."""
    backbone = (config.get("model") or {}).get("backbone") or {}
    return to_plain([backbone.get(key) for key in ("type", "depth", "model_name")])


def _sources(config: Any, loader: str) -> list[Any]:
    """A loader's datasets that read files, within any wrappers."""
    waiting, found = [(config.get(loader) or {}).get("dataset")], []
    while waiting:
        if isinstance(dataset := waiting.pop(), dict):
            inner = dataset.get("datasets") or [dataset.get("dataset")]
            waiting += inner
            found += [] if isinstance(inner[0], dict) else [dataset]
    return found
