"""What a run saves, and continuing from it as if the run had never stopped."""

import filecmp
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mmengine import dist
from mmengine.hooks import EarlyStoppingHook
from mmengine.runner.checkpoint import weights_to_cpu

from .. import __version__
from ..checkpoints.files import Checkpoint, read_checkpoint, write_checkpoint
from ..checkpoints.loading import load_exactly
from ..checkpoints.recipe import recipe_hooks, release
from ..checkpoints.stored_config import to_plain
from ..config.augmentation import mosaic_share
from ..config.flips import flips
from ..config.pipelines import training_steps
from ..config.size import describe_size, validated_size
from ..data.provenance import data_change, fingerprint, trained_on, trained_on_of_format_1
from ..errors import UserError
from .run_folder import BEST, LAST, OWNER

# What a run must keep to its end, and where a config has it.
_SETTINGS: dict[str, Callable[[dict], Any]] = {
    "the number of epochs": lambda config: config["train_cfg"]["max_epochs"],
    "the batch size": lambda config: config["train_dataloader"].get("batch_size"),
    "the size": lambda config: describe_size(validated_size(config)),
    "the tile size": lambda config: config.get("tile"),
    "flipping": flips,
    "the share of mosaics": mosaic_share,
    "the optimiser": lambda config: config["optim_wrapper"].get("optimizer"),
    "paramwise_cfg": lambda config: config["optim_wrapper"].get("paramwise_cfg"),
    "clip_grad": lambda config: config["optim_wrapper"].get("clip_grad"),
    "accumulative_counts": lambda config: config["optim_wrapper"].get("accumulative_counts", 1),
    "the schedule": lambda config: config.get("param_scheduler"),
    "the training pipeline": training_steps,
    "custom_hooks": recipe_hooks,
    "the assignment": lambda config: config["model"].get("train_cfg"),
    "the loss": lambda config: {
        key: value for key, value in config["model"].get("bbox_head", {}).items() if "loss" in key
    },
}


def provenance(runner: Any, checkpoint: Checkpoint | None) -> dict[str, Any]:
    """What a run's checkpoints record of its release and data, if it starts from `checkpoint`."""
    earlier = checkpoint.trained_on if checkpoint else None
    return dict(
        # It stays the first, so that a run keeps its recipe however often it is resumed.
        release=checkpoint.meta.get("release") if checkpoint and runner._resume else release(),
        trained_on=trained_on(runner.train_dataloader.dataset, earlier),
        validated_on=fingerprint(runner.val_dataloader.dataset) if runner.val_loop else None,
    )


def snapshot(runner: Any, position: dict, optimizer: bool, schedulers: bool) -> dict[str, Any]:
    """The content of a checkpoint: tensors and plain data only. `position` has epoch and iter."""
    loop, steps = runner.train_loop, len(runner.train_dataloader)
    meta = dict(
        position,
        seed=runner.seed,
        version=__version__,
        dataset_meta=dict(classes=runner.classes),
        plain_config=to_plain(runner.cfg._cfg_dict),
        cfg=runner.config_text,  # for mmdet's DetInferencer; this package never reads it
        history=runner.history,
        steps_per_epoch=steps,
        **runner.provenance,
        validation_pending=loop.validation_pending,
        epoch_losses=(dict(loop.losses.totals), loop.losses.steps),
    )
    # Weights that are saved before their validation take the last one's, as the nearest there is.
    if scored := [row for row in runner.history if "coco/bbox_mAP" in row]:
        meta["score_thr"] = scored[-1].get("coco/score_thr")
    content = dict(state_dict=weights_to_cpu(runner.detector.state_dict()), meta=meta)
    if optimizer:
        content["optimizer"] = runner.optim_wrapper.state_dict()
    if schedulers:  # some keep a function among their state, which the config gives again
        content["param_schedulers"] = [
            {key: value for key, value in scheduler.state_dict().items() if not callable(value)}
            for scheduler in runner.param_schedulers or []
        ]
    runner.call_hook("before_save_checkpoint", checkpoint=content)
    if not optimizer:
        content.pop("ema_state_dict", None)  # `state_dict` already has the averaged weights
    return content


def restore(runner: Any, checkpoint: Checkpoint) -> None:
    """Put the weights, optimiser, schedule, position and history back into `runner`."""
    content, meta, loop = checkpoint.content, checkpoint.meta, runner.train_loop
    if "optimizer" not in content:
        raise UserError(
            f"{checkpoint.path}: has weights only, so it cannot resume. Resume from last.pth, or "
            f"start a new run from this one with `--weights {checkpoint.path}`."
        )
    changes = [_changes(runner, checkpoint) if runner.rank == 0 else ""]
    dist.broadcast_object_list(changes)  # only the first process looks at the images
    if changes[0]:
        raise UserError(
            f"{checkpoint.path}: cannot resume, because {changes[0]}. Repeat the run's own "
            "command with --resume, or start a new run from its weights with "
            f"`--weights {checkpoint.path}` and another --work-dir."
        )
    runner.call_hook("after_load_checkpoint", checkpoint=content)
    load_exactly(runner.detector, checkpoint, runner.cfg)
    runner.optim_wrapper.load_state_dict(content["optimizer"])
    states = content.get("param_schedulers", [])
    for scheduler, state in zip(runner.param_schedulers or [], states, strict=True):
        scheduler.load_state_dict(state)
    loop._epoch, loop._iter = meta["epoch"], meta["iter"]
    loop.validation_pending = meta.get("validation_pending", False)
    totals, loop.losses.steps = meta.get("epoch_losses", ({}, 0))
    loop.losses.totals.update(totals)
    runner.history = meta.get("history", [])
    for hook in (hook for hook in runner.hooks if isinstance(hook, EarlyStoppingHook)):
        for row in (row for row in runner.history if hook.monitor in row):
            loop.stop_training = False  # with more patience, a stopped run goes on
            hook.after_val_epoch(runner, row)
    runner.set_randomness(**{**runner._randomness_cfg, "seed": meta["seed"]})
    loop.dataloader.batch_sampler.sampler.seed = meta["seed"]
    runner.say(f"Resuming {checkpoint.path} at step {loop.iter} of {loop.max_iters}.")
    if checkpoint.config:  # for resolved_config.py, also if the command now leaves them out
        runner.cfg.fine_tune_from = _first_weights(checkpoint.config)
    if runner.rank == 0 and checkpoint.path.resolve().parent != runner.folder.resolve():
        _bring_along(runner, checkpoint.path)


def _bring_along(runner: Any, source: Path) -> None:
    """Start a new folder with both checkpoints, which no later epoch may have cause to write."""
    path = source.with_name(BEST)
    best = read_checkpoint(path) if path.is_file() else None
    runner.save(LAST)
    if best and best.meta.get("history", [])[-1:] == [runner.best]:
        write_checkpoint(runner.folder / BEST, best.content, OWNER)
    elif runner.best:
        runner.say(f"The best weights so far, of epoch {runner.best['epoch']}, are not in {path}.")


def _first_weights(config: Any) -> str | None:
    """The checkpoint that a run was told to start from."""
    return config.get("fine_tune_from" if config.get("resume") else "load_from")


def _changes(runner: Any, checkpoint: Checkpoint) -> str:
    """What the saved state would silently override, or would not fit."""
    meta, steps = checkpoint.meta, len(runner.train_dataloader)
    groups = (
        checkpoint.content["optimizer"]["param_groups"],
        runner.optim_wrapper.optimizer.param_groups,
    )
    pairs: dict[str, Any] = {
        "the classes": (checkpoint.classes or runner.classes, runner.classes),
        "the steps in an epoch (images / batch size / processes)": (
            meta.get("steps_per_epoch") or meta["iter"] // max(meta["epoch"], 1),
            steps,
        ),
        "the number of parameter groups": map(len, groups),
        "the learning rate, after scaling,": map(_highest_rate, groups),
    }
    if checkpoint.config is not None:  # a checkpoint of mmengine's has none that is safe to read
        configs = checkpoint.config, to_plain(runner.cfg._cfg_dict)
        pairs |= {name: map(read, configs) for name, read in _SETTINGS.items()}
        if (seed := runner._randomness_cfg.get("seed")) is not None:
            pairs["the seed"] = meta["seed"], seed
        if runner.cfg.get("fine_tune_from"):  # by its name, as it may have moved
            pairs["--weights"] = (os.path.basename(str(_first_weights(c))) for c in configs)
    changes = [_change(name, *pair) for name, pair in pairs.items()]
    return "; ".join(filter(None, [_data_change(runner, checkpoint), *changes]))


def _change(name: str, before: Any, now: Any, path: str = "") -> str:
    """Name the first difference within two settings, if there is one."""
    inner = None
    if isinstance(before, dict) and isinstance(now, dict):
        inner = [(key, before.get(key), now.get(key)) for key in {"type": 0} | before | now]
    elif all(isinstance(v, list | tuple) for v in (before, now)) and len(before) == len(now):
        inner = [(index, *pair) for index, pair in enumerate(zip(before, now, strict=True))]
    if inner is not None:
        found = (_change(name, a, b, f"{path}.{key}") for key, a, b in inner if key != "_scope_")
        return next(filter(None, found), "")
    if path.endswith(".type"):
        before, now = (str(kind).rpartition(".")[2] for kind in (before, now))
    where = f" at {path[1:]}" if path else ""
    return f"{name} changed{where} from {_brief(before)} to {_brief(now)}" if before != now else ""


def _brief(value: Any) -> Any:
    """A list of steps or hooks, by their types alone."""
    if isinstance(value, list):
        return [item.get("type") if isinstance(item, dict) else item for item in value]
    return value


def _data_change(runner: Any, checkpoint: Checkpoint) -> str:
    before, now = checkpoint.meta, runner.provenance
    if "trained_on" not in before:  # only its label files tell, if they are still there
        configs = checkpoint.config or {}, runner.cfg._cfg_dict
        files = (trained_on_of_format_1(config)["files"] for config in configs)
        for old, new in zip(*files, strict=False):
            if os.path.isfile(old) and not filecmp.cmp(old, new, shallow=False):
                return f"the training labels changed from {old} to {new}"
        return ""
    if change := data_change(before["trained_on"], now["trained_on"]):
        return change
    # best.pth would be chosen among scores on different images.
    validated = {before.get("validated_on"), now["validated_on"]} - {None}
    return "the validation images or their labels changed" if len(validated) > 1 else ""


def _highest_rate(groups: list[dict]) -> float:
    return round(max(group.get("initial_lr", group["lr"]) for group in groups), 12)
