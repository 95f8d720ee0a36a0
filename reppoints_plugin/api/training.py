"""From a config and a data folder to a trained model."""

import time
from collections.abc import Mapping, Sequence
from functools import partial, reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mmengine.config import Config

from ..checkpoints.sources import locate
from ..config.augmentation import choose_flips, describe_augmentation, flips, mosaic_share
from ..config.loading import apply_options, load_config
from ..config.oriented import is_oriented, make_oriented
from ..config.parts import as_list
from ..config.pipelines import name_pipelines
from ..config.schedule import set_epochs
from ..config.scratch import fit_untrained_backbone
from ..config.size import input_size, set_size, validated_size
from ..console import announce, tidy_console
from ..data.sets import Paths
from ..errors import UserError
from ..settings import Settings, as_tile, describe_size, require_whole
from .options import read_data, restoring_randomness, set_placement
from .results import Run
from .training_data import fit_to_data, read_configured

if TYPE_CHECKING:
    from ..checkpoints.files import Checkpoint

_NEEDED = ("train_dataloader", "train_cfg", "optim_wrapper")


@tidy_console()
def train(
    config: str | Path | Config,
    data: Paths | None = None,
    *,
    images: str | Path | None = None,
    label_format: str | None = None,
    classes: Sequence[str] | None = None,
    oriented: bool | None = None,
    work_dir: str | Path | None = None,
    epochs: int | None = None,
    size: int | Sequence[int] | None = None,
    batch_size: int | None = None,
    tile: int | None = None,
    flip: bool | None = None,
    no_flip: bool = False,
    weights: str | Path | None = None,
    resume: bool | str | Path = False,
    seed: int | None = None,
    auto_scale_lr: bool = False,
    device: str | None = None,
    amp: bool = False,
    compile: bool = False,
    cfg_options: Mapping[str, Any] | None = None,
    launcher: str = "none",
    local_rank: int = 0,
) -> Run:
    """Train a detector. Each keyword is a flag of `reppoints train`, and overrides the config.

    Args:
        config: A file, a name from `reppoints configs`, or a `Config`, which is not changed.
        data: A labelled folder, or a list of them. Without it, the config's own files are read.
        classes: Learn only these classes.
        oriented: Whether to learn rotated boxes. By default, the label format decides.
        size: Images are resized to fit this many pixels, or this (long, short) pair of sides.
        flip: Whether to flip images. The default is no if class names differ by left and right.
        weights: A trained detector to fine-tune. Its size, tiles, flips and kind of box are kept.
        resume: True to continue the run in `work_dir`, or the checkpoint to continue from.
        cfg_options: Overrides, such as `{"optim_wrapper.optimizer.lr": 0.001}`.
    """
    started, options = time.monotonic(), cfg_options or {}
    require_whole(1, epochs=epochs, batch_size=batch_size)
    require_whole(0, seed=seed)
    as_tile(tile)
    if weights is not None:
        locate(weights)
    config = load_config(config, options)
    _require_usable(config)
    default = Path("work_dirs", Path(config.filename or "run").stem)
    folder = Path(work_dir or config.get("work_dir") or default).expanduser()
    config.work_dir = str(folder)
    set_placement(config, device, launcher, local_rank)
    if compile:
        config.compile = config.get("compile") or True
    flags = {"train_dataloader.batch_size": batch_size, "randomness.seed": seed, "tile": tile}
    flags["flip"] = False if no_flip else flip
    apply_flags = partial(_apply_flags, config, flags, epochs, size, amp, auto_scale_lr)
    apply_flags()
    if weights is not None:
        config.load_from = str(weights)
    if resume:
        # mmengine resumes from `load_from`. A run with nothing to resume needs the old value.
        config.resume, config.fine_tune_from = True, config.get("load_from")
        config.load_from = None if resume in (True, "auto") else str(locate(str(resume)))
    start, resumed = _starting_point(config)
    if oriented is None and (is_oriented(config) or (start and start.settings.oriented)):
        oriented = True
    elif oriented is None and resumed:
        oriented = False
    layout = read_data(data, images, label_format, oriented)
    if layout is not None and "train" not in layout.splits:
        raise UserError(f"{data}: there is no training split, only {', '.join(layout.splits)}.")
    if layout.oriented if layout else oriented:
        make_oriented(config)
        apply_options(config, {key: options[key] for key in options if key.startswith("model.")})
    elif is_oriented(config):
        raise UserError(f"{config.filename} is a config for oriented boxes. Remove --no-oriented.")
    configured = {} if layout else read_configured(config)

    from ..checkpoints.differences import adopt_head_settings
    from ..engine.run_folder import refuse_overwrite
    from ..ops.devices import pick_device

    if config.launcher == "none":  # a launched process learns its device when it joins the others
        pick_device(config.get("device"))  # Refuse a wrong device before the slow image checks.
    refuse_overwrite(folder, resumed)
    if start and resumed and _keep_recipe(config, start, options):
        apply_flags()  # A flag that conflicts with the run is then refused later.
    if start and weights is not None:  # a resumed run's checkpoint has the settings that it adopted
        announce(adopt_head_settings(config, start, chosen=options))
    if start and start.config and (resumed or weights is not None):
        is_sized = size is not None or any("pipeline" in key for key in options)
        announce(_inherit(config, start.settings, is_sized, start.path.name))
    if start and start.config and resumed:
        config.setdefault("from_scratch", start.config.get("from_scratch", False))
    record = start.trained_on if start else None
    names = fit_to_data(config, layout, configured, classes, record, resuming=bool(resumed))
    announce(choose_flips(config, names), fit_untrained_backbone(config, has_weights=bool(start)))
    del start  # the runner reads its own copy
    return _run(config, started)


def _starting_point(config: Config) -> tuple["Checkpoint | None", Path | None]:
    """The checkpoint that training starts from, if any, and its path if the run is resumed."""
    if not (config.get("resume") or config.get("load_from")):
        return None, None  # before torch is imported, so that a mistake in the data shows at once
    from ..checkpoints.files import read_checkpoint
    from ..engine.run_folder import resume_source

    resumed = resume_source(Path(config.work_dir), config.get("resume"), config.get("load_from"))
    source = resumed or config.get("load_from") or config.get("fine_tune_from")
    return (read_checkpoint(source) if source else None), resumed


@restoring_randomness()
def _run(config: Config, started: float) -> Run:
    from ..engine.history import summary
    from ..engine.run_folder import BEST, LAST
    from ..engine.runner import Runner

    name_pipelines(config)
    folder, runner = Path(config.work_dir), Runner.from_cfg(config)
    announce(_describe(config, runner.device))
    runner.train()
    return Run(
        work_dir=folder,
        best=folder / BEST if (folder / BEST).exists() else None,
        last=folder / LAST,
        metrics=dict(summary(runner.history)),
        history=runner.history,
        seconds=time.monotonic() - started,
        log=folder / runner.timestamp / f"{runner.timestamp}.log",
    )


def _require_usable(config: Config) -> None:
    """Refuse values that mmengine would use unchecked, long after the data has been read."""
    if missing := [key for key in _NEEDED if not config.get(key)]:
        raise UserError(f"{config.filename} has no {missing[0]}, so it cannot be trained.")
    require_whole(0, **{"randomness.seed": (config.get("randomness") or {}).get("seed")})
    mosaic_share(config)
    for optimizer in as_list(config.optim_wrapper.get("optimizer")):
        if not isinstance(rate := optimizer.get("lr", 0), int | float):
            raise UserError(f"The learning rate cannot be {rate!r}. Give a number, such as 0.001.")
    hooks = config.get("custom_hooks") or []
    if isinstance(hooks, str | dict) or any(isinstance(hook, str) for hook in hooks):
        raise UserError("custom_hooks must be a list of dicts, such as [dict(type='EMAHook')].")


def _apply_flags(
    config: Config, flags: dict[str, Any], epochs: int | None, size: Any, amp: bool, scale_lr: bool
) -> None:
    """Put the command's flags into `config`. Those in `flags` set one dotted key each."""
    config.merge_from_dict({key: value for key, value in flags.items() if value is not None})
    if epochs is not None:
        set_epochs(config, epochs)
    if size is not None:
        set_size(config, size)
    if flags["flip"] and not flips(config):
        raise UserError("--flip needs a RandomFlip in train_pipeline. Add one, or remove --flip.")
    if amp:
        config.optim_wrapper.update(type="AmpOptimWrapper", loss_scale="dynamic")
    if scale_lr:
        if "base_batch_size" not in (config.get("auto_scale_lr") or {}):
            raise UserError(
                f"{config.filename}: --auto-scale-lr needs auto_scale_lr.base_batch_size in the "
                "config. Set it to the batch size that the learning rate was chosen for."
            )
        config.auto_scale_lr.enable = True


def _keep_recipe(config: Config, checkpoint: "Checkpoint", options: Mapping[str, Any]) -> bool:
    """Call `keep_recipe`, and then apply the user's `options` again."""
    from ..checkpoints.recipe import keep_recipe

    name_pipelines(config)
    fitted = {}  # --epochs and --size may have rescaled them
    for key, value in options.items():
        now = reduce(
            lambda at, k: at[int(k) if isinstance(at, list) else k], key.split("."), config
        )
        fitted[key] = value if isinstance(value, dict) else now
    if not keep_recipe(config, checkpoint):
        return False
    apply_options(config, fitted)
    announce("Another version of reppoints started this run. It keeps its original settings.")
    return True


def _inherit(config: Config, trained: Settings, is_sized: bool, name: str) -> str:
    """Keep the size, tiles and flips of the checkpoint `name`, unless the user chose others."""
    kept = []
    if not is_sized and trained.size and validated_size(config) not in (trained.size, None):
        set_size(config, trained.size)
        kept.append(f"a size of {describe_size(trained.size)} (change it with --size)")
    if trained.tile and "tile" not in config:
        config.tile = trained.tile
        kept.append(f"tiles of {trained.tile} pixels (change them with --tile)")
    if config.get("resume") and trained.flip:  # even if the class names would turn flips off
        config.setdefault("flip", True)
    if not trained.flip and "flip" not in config and flips(config):
        config.flip = False
        kept.append("no flips (change this with --flip)")
    return f"This run takes these settings from {name}: {'; '.join(kept)}." if kept else ""


def _describe(config: Config, device: Any) -> str:
    size, batch = validated_size(config), config.train_dataloader.get("batch_size", 1)
    seen = describe_size(size, config.get("tile"))
    boxes = "Boxes: oriented. " if is_oriented(config) else ""
    text = f"Device: {device}. {boxes}Size: {seen}. Batch: {batch}. {describe_augmentation(config)}"
    if input_size(config) not in (size, None):
        text += (
            "\nTesting and prediction will also use this size, unless you give --size. The size in "
            f"the test pipeline, {describe_size(input_size(config))}, is not used."
        )
    return text
