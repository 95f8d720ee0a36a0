"""Keeps `train_pipeline` and `test_pipeline` equal to the pipelines that the loaders run.

mmengine copies these lists into the loaders when it reads the base file. So a config that inherits
may change the named list, the loader's copy, or both. The one that was changed takes effect.
"""

import copy
import os
from collections.abc import Mapping
from typing import Any

from mmengine.config import Config

from ..errors import UserError
from .parts import datasets, is_type, pipelines

ROLES_OF = {"train_pipeline": ("train",), "test_pipeline": ("val", "test")}


def wire_pipelines(config: Config, before: Mapping[str, Any] | None = None) -> None:
    """Copy changes between the named lists and the loaders, and refuse conflicting changes.

    `before` has the lists from when both were last equal. By default, the files give them.
    """
    for name, roles in ROLES_OF.items():
        if name not in config or all(_runs(config, role, config[name]) for role in roles):
            continue
        old = before.get(name) if before else _last_agreed(config.filename, name)
        if _same(config[name], old):  # only a loader was edited
            _name_pipeline(config, name)
        if _same(config[name], old):
            continue
        is_wired = any(_same(own["pipeline"], config[name]) for own in _holders(config, *roles))
        for role in roles:
            if _runs(config, role, config[name]):
                continue
            key = f"{role}_dataloader"
            config[key] = copy.deepcopy(config[key])  # two loaders may be one object
            stale = [own for own in _holders(config, role) if _same(own["pipeline"], old)]
            if not stale and not is_wired:
                raise UserError(
                    f"{config.filename or 'The config'}: {name} and the pipeline in {key} are both "
                    f"set, but they differ. Set only {name}, or make the two equal."
                )
            for dataset in stale:
                dataset["pipeline"] = copy.deepcopy(config[name])


def name_pipelines(config: Config) -> None:
    """Bring the named lists up to date, once the loaders have been fitted to a run."""
    for name in ROLES_OF:
        _name_pipeline(config, name)


def prediction_steps(config: Config) -> list[dict[str, Any]]:
    """A copy of the test pipeline for pixels in memory: with our loader, and with no labels."""
    found = [step for pipeline in pipelines(config, "test") for step in copy.deepcopy(pipeline)]
    load, *rest = [step for step in found if not is_type(step, "LoadAnnotations")] or [{}]
    is_loader = is_type(load, "LoadImageFromFile") or is_type(load, "LoadImageFromNDArray")
    if not (is_loader and rest and is_type(rest[-1], "PackDetInputs")):
        raise UserError(
            f"{config.filename or 'The config'}: test_pipeline must start with LoadImageFromFile "
            "and end with PackDetInputs. For any other pipeline, use mmdet's own test.py."
        )
    to_float32 = load.get("to_float32", False)
    return [dict(type="reppoints_plugin.LoadImageFromFile", to_float32=to_float32), *rest]


def _name_pipeline(config: Config, name: str) -> None:
    if holders := _holders(config, *ROLES_OF[name]):
        config[name] = copy.deepcopy(holders[0]["pipeline"])


def _last_agreed(path: str | None, name: str) -> Any:
    """The list `name` from the nearest file, this one or a base, whose loader runs it unchanged."""
    if path is None or not os.path.isfile(path):
        return None
    config = Config.fromfile(path, import_custom_modules=False)
    used = [dataset["pipeline"] for dataset in _holders(config, *ROLES_OF[name])]
    if name not in config:
        return used[0] if used else None
    if any(_same(pipeline, config[name]) for pipeline in used):
        return config[name]
    bases = (Config._get_cfg_path(base, path)[0] for base in Config._get_base_files(path))
    return next(filter(None, (_last_agreed(base, name) for base in bases)), None)


def _runs(config: Config, role: str, pipeline: Any) -> bool:
    """Whether a dataset of the role has this pipeline. Also true if none has any pipeline."""
    holders = _holders(config, role)
    return not holders or any(_same(dataset["pipeline"], pipeline) for dataset in holders)


def _holders(config: Config, *roles: str) -> list[Any]:
    """The datasets of these roles that have a pipeline."""
    return [own for role in roles for own in datasets(config, role) if "pipeline" in own]


def _same(first: Any, second: Any) -> bool:
    """Compare two values, ignoring the `_scope_` tags that inheriting across packages adds."""
    if isinstance(first, dict) and isinstance(second, dict):
        keys = (first.keys() | second.keys()) - {"_scope_"}
        return all(_same(first.get(key), second.get(key)) for key in keys)
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(_same, first, second))
    return bool(first == second)
