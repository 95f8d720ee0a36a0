"""A run's recipe is the settings that decide what it learns. They must not change on resuming.

The other settings only decide where the data is, how fast the run is, and what it logs.
"""

from typing import Any

from mmengine.config import Config

from .. import __version__
from ..config.parts import as_list, datasets, entries
from ..config.pipelines import name_pipelines
from ..config.text import to_plain
from ..errors import UserError
from .admitted import is_recipe_hook, unadmitted
from .files import Checkpoint
from .stored_config import INITIAL_WEIGHTS, clear_references

# Each part by its place in a config, with its name in messages. `_places` adds the datasets' parts.
RECIPE = {
    "train_cfg.max_epochs": "the number of epochs",
    "train_dataloader.batch_size": "the batch size",
    "train_dataloader.sampler": "the sampler",
    "train_dataloader.batch_sampler": "the batch sampler",
    "tile": "the tile size",
    "mosaic": "the fraction of mosaics",
    "optim_wrapper.optimizer": "the optimiser",
    "optim_wrapper.constructor": "the optimiser's constructor",
    "optim_wrapper.paramwise_cfg": "paramwise_cfg",
    "optim_wrapper.clip_grad": "clip_grad",
    "optim_wrapper.accumulative_counts": "accumulative_counts",
    "auto_scale_lr": "auto_scale_lr",
    "param_scheduler": "the schedule",
    "custom_hooks": "custom_hooks",
    "model": "the model",
}
_ROLES = {"test": "test", "val": "validation", "train": "training"}
_FREE = {*INITIAL_WEIGHTS, "_scope_", "backend", "with_cp", "test_cfg"}  # keys within those parts


def recipe_changes(before: Any, now: Any) -> list[str]:
    """Say how the recipes of two configs differ."""
    old, new = _recipe(before), _recipe(now)
    return list(filter(None, (change(name, old[name], new[name]) for name in new if name in old)))


def change(name: str, before: Any, now: Any, path: str = "") -> str:
    """Name the first difference within two values, if there is one."""
    inner = None
    if isinstance(before, dict) and isinstance(now, dict):
        inner = [(key, before.get(key), now.get(key)) for key in {"type": 0} | before | now]
    elif all(isinstance(v, list | tuple) for v in (before, now)) and len(before) == len(now):
        inner = [(index, *pair) for index, pair in enumerate(zip(before, now, strict=True))]
    if inner is not None:
        found = (change(name, a, b, f"{path}.{key}") for key, a, b in inner if key not in _FREE)
        return next(filter(None, found), "")
    if path.endswith(".type"):
        before, now = (str(kind).rpartition(".")[2] for kind in (before, now))
    where = f" at {path[1:]}" if path else ""
    return f"{name} changed{where} from {_brief(before)} to {_brief(now)}" if before != now else ""


def keep_recipe(config: Config, checkpoint: Checkpoint) -> bool:
    """If another release started the run, copy its recipe into `config` and return True.

    Within one release, any difference was made by the user, and is refused later.
    """
    saved = checkpoint.config or {}
    if checkpoint.meta.get("release") == __version__ or _backbone(saved) != _backbone(config):
        return False
    old, new = _recipe(saved), _recipe(config)
    trusted = list(entries(new))
    for name, (holder, key) in _places(config).items():
        value = old.get(name, new[name])
        if not change(name, value, new[name]):
            continue
        clear_references(value, trusted)
        for part in unadmitted(value, key, trusted):
            raise UserError(
                f"{checkpoint.path}: the run and this config have different settings for {part!r}. "
                "For safety, this component's settings are not loaded from a checkpoint. If you "
                f"trust the run, resume it with {checkpoint.path.with_name('resolved_config.py')} "
                "as the config."
            )
        if key == "model":
            backbone = holder[key]["backbone"]
            value["backbone"] |= {own: backbone[own] for own in INITIAL_WEIGHTS if own in backbone}
        if key == "custom_hooks":
            value = (value or []) + [h for h in as_list(holder.get(key)) if not is_recipe_hook(h)]
        holder.pop(key, None)
        if value:
            holder[key] = value
    name_pipelines(config)
    return True


def _places(config: Any) -> dict[str, tuple[Any, str]]:
    """For each part of the recipe, the dict that holds it and its key there."""
    places = {}
    for path, name in RECIPE.items():
        parent, _, key = path.rpartition(".")
        places[name] = (config.get(parent) or {}) if parent else config, key
    model = config.get("model") or {}
    if (model.get("bbox_head") or {}).get("sparse"):  # It sets how many cells such a head trains.
        places["model.test_cfg.nms_pre"] = model.get("test_cfg") or {}, "nms_pre"
    for role, word in _ROLES.items():
        for number, dataset in enumerate(d for d in datasets(config, role) if "pipeline" in d):
            for key in ("pipeline", "filter_cfg"):
                places[f"the {word} {key} {number + 1}".removesuffix(" 1")] = dataset, key
    return places


def _recipe(config: Any) -> dict[str, Any]:
    """A copy of each part, as plain data. One that is left out or empty is None."""
    recipe = {name: to_plain(holder.get(key)) for name, (holder, key) in _places(config).items()}
    recipe["custom_hooks"] = list(filter(is_recipe_hook, as_list(recipe["custom_hooks"])))
    return {name: value or None for name, value in recipe.items()}


def _backbone(config: Any) -> list[Any]:
    """The values that identify the backbone. If they differ, the model is another one."""
    backbone = (config.get("model") or {}).get("backbone") or {}
    return to_plain([backbone.get(key) for key in ("type", "depth", "model_name")])


def _brief(value: Any) -> Any:
    """Shorten a value for a message. Steps and hooks show their type, and None shows "none"."""
    if isinstance(value, list):
        return [item.get("type") if isinstance(item, dict) else item for item in value]
    return "none" if value is None else value
