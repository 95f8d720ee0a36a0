"""Making `train_pipeline` and `test_pipeline` the lists that the loaders run.

mmengine copies a list into the loader where the base file names it, so a config that inherits may
change the named list, the loader's copy, or both. Whichever was changed takes effect.
"""

import copy
import os
from collections.abc import Mapping
from typing import Any

from mmengine.config import Config

from ..errors import UserError

LOADERS_OF = {
    "train_pipeline": ("train_dataloader",),
    "test_pipeline": ("val_dataloader", "test_dataloader"),
}


def wire_pipelines(config: Config, before: Mapping[str, Any] | None = None) -> None:
    """Carry changes between the named lists and the loaders, and refuse those that conflict.

    `before` has the lists as they last agreed. By default they are found in the config's files.
    """
    for name, loaders in LOADERS_OF.items():
        if name not in config or all(_runs(config, key, config[name]) for key in loaders):
            continue
        old = before.get(name) if before else _last_agreed(config.filename, name)
        if _same(config[name], old):  # only a loader was edited
            _name_pipeline(config, name)
        if _same(config[name], old):
            continue
        is_wired = any(_runs(config, key, config[name]) for key in loaders if config.get(key))
        for key in loaders:
            if _runs(config, key, config[name]):
                continue
            config[key] = copy.deepcopy(config[key])  # two loaders may be one object
            stale = [d for d in _datasets(config[key]) if _same(d["pipeline"], old)]
            if not stale and not is_wired:
                raise UserError(
                    f"{config.filename or 'The config'}: {name} and the pipeline in {key} are both "
                    f"set, and differ. Make the change in {name} alone, or make the two equal."
                )
            for dataset in stale:
                dataset["pipeline"] = copy.deepcopy(config[name])


def name_pipelines(config: Config) -> None:
    """Bring the named lists up to date, once the loaders have been fitted to a run."""
    for name in LOADERS_OF:
        _name_pipeline(config, name)


def training_steps(config: Any) -> list[Any]:
    """The steps of every training dataset, with a wrapper's after those of what it wraps."""
    datasets = reversed(_datasets(config.get("train_dataloader")))
    return [step for dataset in datasets for step in dataset["pipeline"]]


def _name_pipeline(config: Config, name: str) -> None:
    datasets = [d for key in LOADERS_OF[name] for d in _datasets(config.get(key))]
    if datasets:
        config[name] = copy.deepcopy(datasets[0]["pipeline"])


def _last_agreed(path: str | None, name: str) -> Any:
    """The list in this file, or else in its nearest base, where a loader runs it as it stands."""
    if path is None or not os.path.isfile(path):
        return None
    config = Config.fromfile(path, import_custom_modules=False)
    datasets = [d for key in LOADERS_OF[name] for d in _datasets(config.get(key))]
    if name not in config:
        return datasets[0]["pipeline"] if datasets else None
    if any(_same(dataset["pipeline"], config[name]) for dataset in datasets):
        return config[name]
    bases = (Config._get_cfg_path(base, path)[0] for base in Config._get_base_files(path))
    return next(filter(None, (_last_agreed(base, name) for base in bases)), None)


def _runs(config: Config, loader: str, pipeline: Any) -> bool:
    """Whether a dataset of the loader has this pipeline. True if there is none to have it."""
    datasets = _datasets(config.get(loader))
    return not datasets or any(_same(dataset["pipeline"], pipeline) for dataset in datasets)


def _datasets(holder: Any) -> list[Any]:
    """The datasets that have a pipeline, in a loader or a wrapper, outermost first."""
    if not isinstance(holder, dict):
        return []
    found = [holder] if "pipeline" in holder else []
    for inner in holder.get("datasets") or [holder.get("dataset")]:
        found += _datasets(inner)
    return found


def _same(first: Any, second: Any) -> bool:
    """Equality, but for the `_scope_` tags that inheriting across packages leaves on steps."""
    if isinstance(first, dict) and isinstance(second, dict):
        keys = (first.keys() | second.keys()) - {"_scope_"}
        return all(_same(first.get(key), second.get(key)) for key in keys)
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(_same, first, second))
    return bool(first == second)
