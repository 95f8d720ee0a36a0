"""Saves a run's state, and resumes from it as if the run had never stopped."""

import filecmp
import os
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from mmengine import dist
from mmengine.hooks import EarlyStoppingHook
from mmengine.runner.checkpoint import weights_to_cpu

from .. import __version__
from ..checkpoints.files import Checkpoint, model_meta, read_checkpoint, write_checkpoint
from ..checkpoints.loading import load_exactly
from ..checkpoints.recipe import change, recipe_changes
from ..config.data_setup import ann_file_of
from ..config.parts import coco_datasets
from ..config.text import to_plain
from ..data.provenance import TrainedOn
from ..errors import UserError
from ..settings import describe_size
from .run_folder import BEST, LAST, OWNER


def provenance(runner: Any, checkpoint: Checkpoint | None) -> dict[str, Any]:
    """The record of the release and the data for a run that starts from `checkpoint`."""
    earlier = checkpoint.trained_on if checkpoint else TrainedOn()
    record, release = TrainedOn.of(runner.train_dataloader.dataset, earlier.seen), __version__
    if checkpoint and runner._resume:  # a run keeps these, however often it is resumed
        record = replace(record, split_by_name=earlier.split_by_name)
        release = checkpoint.meta.get("release", "")
    validation = TrainedOn.of(runner.val_dataloader.dataset) if runner.val_loop else TrainedOn()
    return dict(release=release, trained_on=asdict(record), validated_on=validation.fingerprint)


def snapshot(runner: Any, position: dict, optimizer: bool, schedulers: bool) -> dict[str, Any]:
    """The content of a checkpoint: tensors and plain data only. `position` has epoch and iter."""
    loop, steps = runner.train_loop, len(runner.train_dataloader)
    # Weights that are not validated yet get the score threshold of the last validation.
    scored = [row for row in runner.history if "coco/bbox_mAP" in row] or [{}]
    score_thr = scored[-1].get("coco/score_thr")
    settings = replace(runner.settings, classes=runner.classes, score_thr=score_thr)
    meta = dict(
        position,
        **model_meta(runner.cfg, settings),
        seed=runner.seed,
        version=__version__,
        cfg=runner.config_text,  # for mmdet's DetInferencer; this package never reads it
        history=runner.history,
        steps_per_epoch=steps,
        **runner.provenance,
        validation_pending=loop.validation_pending,
        epoch_losses=(dict(loop.losses.totals), loop.losses.steps),
    )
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
            f"{checkpoint.path}: this file has weights only, so training cannot resume from it. "
            f"Resume from last.pth, or start a new run with `--weights {checkpoint.path}`."
        )
    changes = [_changes(runner, checkpoint) if runner.rank == 0 else ""]
    dist.broadcast_object_list(changes)  # only the first process looks at the images
    if changes[0]:
        raise UserError(
            f"{checkpoint.path}: training cannot resume, because {changes[0]}. Repeat the run's "
            "original command with --resume. Or start a new run with `--weights "
            f"{checkpoint.path}` and another --work-dir."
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
        _copy_checkpoints(runner, checkpoint.path)


def _copy_checkpoints(runner: Any, source: Path) -> None:
    """Copy last.pth and best.pth into a new folder, as later epochs may never write them."""
    path = source.with_name(BEST)
    best = read_checkpoint(path) if path.is_file() else None
    runner.save(LAST)
    if best and best.meta.get("history", [])[-1:] == [runner.best]:
        write_checkpoint(runner.folder / BEST, best.content, OWNER)
    elif runner.best:
        runner.say(f"The best epoch was {runner.best['epoch']}, but its weights are not in {path}.")


def _first_weights(config: Any) -> str | None:
    """The checkpoint that a run was told to start from."""
    return config.get("fine_tune_from" if config.get("resume") else "load_from")


def _changes(runner: Any, checkpoint: Checkpoint) -> str:
    """Describe each setting that differs between the checkpoint and this run."""
    meta, steps = checkpoint.meta, len(runner.train_dataloader)
    groups = (
        checkpoint.content["optimizer"]["param_groups"],
        runner.optim_wrapper.optimizer.param_groups,
    )
    pairs: dict[str, Any] = {
        "the classes": (checkpoint.settings.classes or runner.classes, runner.classes),
        "the steps in an epoch (images / batch size / processes)": (
            meta.get("steps_per_epoch") or meta["iter"] // max(meta["epoch"], 1),
            steps,
        ),
        "the number of parameter groups": map(len, groups),
        "the scaled learning rate": map(_highest_rate, groups),
    }
    changes = [_data_change(runner, checkpoint)]
    if checkpoint.config is not None:  # a checkpoint of mmengine's has none that is safe to read
        both = checkpoint.settings, runner.settings
        pairs["the size"] = (describe_size(settings.size) for settings in both)
        pairs["flipping"] = (settings.flip for settings in both)
        if (seed := runner._randomness_cfg.get("seed")) is not None:
            pairs["the seed"] = meta["seed"], seed
        if runner.cfg.get("fine_tune_from"):  # by its name, as it may have moved
            sources = to_plain([_first_weights(checkpoint.config), _first_weights(runner.cfg)])
            pairs["--weights"] = (os.path.basename(str(source)) for source in sources)
    changes += [change(name, *pair) for name, pair in pairs.items()]
    changes += recipe_changes(checkpoint.config, runner.cfg) if checkpoint.config else []
    return "; ".join(filter(None, changes))


def _data_change(runner: Any, checkpoint: Checkpoint) -> str:
    before, now = checkpoint.trained_on, TrainedOn.read(runner.provenance["trained_on"])
    if os.path.isfile(before.label_file):  # An old record has only this path.
        new = ann_file_of(coco_datasets(runner.cfg, "train")[0])
        if not (new.is_file() and filecmp.cmp(before.label_file, new, shallow=False)):
            return f"the training labels changed from {before.label_file} to {new}"
    if difference := before.change_to(now):
        return difference
    # best.pth would be chosen among scores on different images.
    validated = checkpoint.meta.get("validated_on"), runner.provenance["validated_on"]
    differs = all(validated) and validated[0] != validated[1]
    return "the validation images or their labels changed" if differs else ""


def _highest_rate(groups: list[dict]) -> float:
    return round(max(group.get("initial_lr", group["lr"]) for group in groups), 12)
