"""Finding, reading and walking configs."""

import copy
import difflib
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mmengine.config import Config

from ..errors import UserError

SHIPPED = (Path(__file__).parents[1] / ".mim" / "configs").resolve()
LOADERS = ("train_dataloader", "val_dataloader", "test_dataloader")


def shipped_configs() -> dict[str, Path]:
    """The configs that come with the package, by name."""
    return {path.stem: path for path in sorted(SHIPPED.glob("[!_]*/*.py"))}


def find_config(name: str | Path) -> Path:
    """Give the file of a path, or of a shipped config's name."""
    if Path(name).is_file():
        return Path(name)
    shipped, stem = shipped_configs(), str(name).removesuffix(".py")
    if stem in shipped:
        return shipped[stem]
    near = difflib.get_close_matches(Path(stem).name, shipped, n=1)
    advice = f"Did you mean {near[0]}? " if near else ""
    raise UserError(f"{name}: no such config. {advice}`reppoints configs` lists those that ship.")


def load_config(name: str | Path, options: Mapping[str, Any] | None = None) -> Config:
    """Read a config and its bases, and apply `options` such as {'train_cfg.max_epochs': 1}."""
    path = find_config(name)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "pkg_resources is deprecated")
            config = Config.fromfile(path)
        config.merge_from_dict(dict(options or {}))
    except Exception as error:  # a config is the user's own Python, and can raise anything
        raise UserError(f"{path}: cannot be read. {type(error).__name__}: {error}") from error
    if "model" not in config:
        raise UserError(f"{path}: has no `model`. Inherit from a shipped config with `_base_`.")
    # Inheriting across packages tags each entry with its package. Ours all resolve from mmdet's.
    for entry in entries(config._cfg_dict):
        if entry.get("_scope_") in ("reppoints_plugin", "mmdet"):
            del entry["_scope_"]
    config.setdefault("default_scope", "mmdet")
    return config


@contextmanager
def building(part: str) -> Iterator[None]:
    """Report an unknown type or argument in a part of the config as the user's mistake."""
    try:
        yield
    except (KeyError, TypeError, AssertionError) as error:
        cause = str(error.args[0] if error.args else type(error).__name__).split(". ")[0]
        raise UserError(
            f"The config's {part} cannot be built: {cause}. Check the spelling; to replace an "
            "inherited entry with one of another type, add _delete_=True to it."
        ) from error


def entries(value: Any) -> Iterator[Any]:
    """Yield every dict within `value`, outermost first."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from entries(item)


def is_type(entry: Mapping[str, Any], name: str) -> bool:
    """Whether a config entry names the class `name`, in any scope."""
    return str(entry.get("type")).rpartition(".")[2] == name


def use_own(value: Any, name: str) -> None:
    """Swap mmdet's class `name` for ours of that name, wherever `value` has it."""
    for entry in entries(value):
        if entry.get("type") in (name, f"mmdet.{name}", f"mmcv.{name}"):
            entry["type"] = f"reppoints_plugin.{name}"


def inference_pipeline(config: Config) -> list[dict]:
    """A copy of the test pipeline, reading images as training does."""
    dataset = config.test_dataloader.dataset
    pipeline = copy.deepcopy(next(e["pipeline"] for e in entries(dataset) if "pipeline" in e))
    use_own(pipeline, "LoadImageFromFile")
    return pipeline
