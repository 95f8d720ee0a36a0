"""Finding and reading configs."""

import copy
import difflib
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mmengine.config import Config

from ..console import tidy_console
from ..errors import UserError
from .parts import entries
from .pipelines import ROLES_OF, name_pipelines, wire_pipelines
from .upgrade import upgrade_config

SHIPPED = (Path(__file__).parents[1] / ".mim" / "configs").resolve()
# Keys that mmengine, mmdet or this package reads, but that a config does not need to have.
_OPTIONAL_KEYS = (
    *(f"{role}_{part}" for role in ("train", "val", "test") for part in ("dataloader", "cfg")),
    *("val_evaluator", "test_evaluator", "optim_wrapper", "param_scheduler", "auto_scale_lr"),
    *("default_hooks", "custom_hooks", "custom_imports", "data_preprocessor", "runner_type"),
    *("work_dir", "load_from", "resume", "launcher", "env_cfg", "randomness", "experiment_name"),
    *("log_processor", "log_level", "visualizer", "compile", "model_wrapper_cfg", "sync_bn"),
    *("find_unused_parameters", "activation_checkpointing", "efficient_conv_bn_eval"),
    *("device", "flip", "from_scratch", "images_in_a_run", "mosaic", "tile", "tta_scales"),
)


def shipped_configs() -> dict[str, Path]:
    """The configs that come with the package, by name."""
    return {path.stem: path for path in sorted(SHIPPED.glob("[!_]*/*.py"))}


def find_config(name: str | Path) -> Path:
    """Find a config's file from its path, or from the name of a shipped config."""
    if Path(name).suffix.lower() in (".pth", ".pt", ".safetensors", ".onnx"):
        raise UserError(
            f"{name} is a trained model, but a config is needed here. To fine-tune it, run "
            "`reppoints train CONFIG --weights CHECKPOINT`. `reppoints configs` lists the configs."
        )
    if Path(name).is_file():
        return Path(name)
    shipped, stem = shipped_configs(), str(name).removesuffix(".py")
    if stem in shipped:
        return shipped[stem]
    near = difflib.get_close_matches(Path(stem).name, shipped, n=1)
    advice = f"Did you mean {near[0]}? " if near else ""
    raise UserError(f"{name}: there is no such config. {advice}`reppoints configs` lists them all.")


@tidy_console()
def load_config(source: str | Path | Config, options: Mapping[str, Any] | None = None) -> Config:
    """Read a config and its bases, or copy one, and apply `options` as `apply_options` does."""
    config = copy.deepcopy(source) if isinstance(source, Config) else _read(find_config(source))
    if "model" not in config:
        raise UserError(
            f"{config.filename} has no `model`. Inherit from an included config with `_base_`."
        )
    # Inheriting across packages adds a `_scope_` to each entry. mmdet's scope finds all our types.
    for entry in entries(config._cfg_dict):
        if entry.get("_scope_") in ("reppoints_plugin", "mmdet"):
            del entry["_scope_"]
    config.setdefault("default_scope", "mmdet")
    upgrade_config(config)
    wire_pipelines(config)
    apply_options(config, options)
    return config


def _read(path: Path) -> Config:
    try:
        return Config.fromfile(path)
    except Exception as error:  # a config is the user's own Python, and can raise anything
        raise UserError(f"{path} cannot be read. {type(error).__name__}: {error}") from error


def apply_options(config: Config, options: Mapping[str, Any] | None) -> None:
    """Override entries by their dotted keys, as in {'train_cfg.max_epochs': 1}."""
    if not options:
        return
    name_pipelines(config)
    before = {name: copy.deepcopy(config.get(name)) for name in ROLES_OF}
    known = sorted({*config.keys(), *_OPTIONAL_KEYS})
    for key, value in options.items():
        if (first := key.partition(".")[0]) not in known:  # nothing would ever read it
            near = difflib.get_close_matches(first, known, n=1)
            advice = f"Did you mean {near[0]}?" if near else "See --help for the flags."
            raise UserError(f"--cfg-options {key}: the config has no {first!r}. {advice}")
        try:
            config.merge_from_dict({key: copy.deepcopy(value)})
        except (KeyError, TypeError, IndexError) as error:
            raise UserError(f"--cfg-options {key} does not fit the config. {error}") from error
    wire_pipelines(config, before)


@contextmanager
def building(part: str) -> Iterator[None]:
    """Turn an invalid setting of `part` into a `UserError`. Other errors keep their traceback."""
    try:
        yield
    except UserError:
        raise
    except (KeyError, TypeError, ValueError, AssertionError) as error:
        cause = _refusal(error)
        if cause is None:
            raise
        raise UserError(f"The config's {part} cannot be built: {cause}") from error


def _refusal(error: Exception) -> str | None:
    """Say what is wrong, if the error is a misspelling or a library's check of its arguments."""
    frame, _ = list(traceback.walk_tb(error.__traceback__))[-1]
    line = traceback.extract_tb(error.__traceback__)[-1].line or ""
    module = frame.f_globals.get("__name__", "")
    message = str(error.args[0] if error.args else line).split(". ")[0].rstrip(".")
    if module.startswith("mmengine.registry.") or "__init__() got an unexpected keyword" in message:
        return (
            f"{message}. Check the spelling. To replace an inherited entry with another type, add "
            "_delete_=True to it."
        )
    is_check = isinstance(error, AssertionError) or line.startswith("raise ")
    if is_check and module.startswith(("mmdet.", "mmcv.", "mmengine.", "torch.optim.")):
        return f"{module} refuses its settings ({message})."
    return None
