"""Continuing a run from its checkpoint, as if it had never stopped."""

from typing import Any

import torch

from ..checkpoints.files import Checkpoint
from ..checkpoints.loading import load_exactly
from ..checkpoints.stored_config import to_plain
from ..errors import UserError


def restore(runner: Any, checkpoint: Checkpoint, classes: tuple[str, ...]) -> None:
    """Put the weights, optimiser, schedule, position and history back into `runner`."""
    content, meta, loop = checkpoint.content, checkpoint.meta, runner.train_loop
    if "optimizer" not in content:
        raise UserError(
            f"{checkpoint.path}: has weights only, so it cannot resume. Resume from last.pth, or "
            f"fine-tune from this one with `--cfg-options load_from={checkpoint.path}`."
        )
    _refuse_changes(runner, checkpoint, classes)
    runner.call_hook("after_load_checkpoint", checkpoint=content)
    load_exactly(runner.detector, checkpoint)
    runner.optim_wrapper.load_state_dict(content["optimizer"])
    # Fused optimisers assume that a state has its parameter's memory layout, which is per device.
    for parameter, moments in runner.optim_wrapper.optimizer.state.items():
        for name, value in moments.items():
            if torch.is_tensor(value) and value.dim() == 4:
                moments[name] = torch.empty_like(parameter).copy_(value)
    states = content.get("param_schedulers", [])
    for scheduler, state in zip(runner.param_schedulers or [], states, strict=True):
        scheduler.load_state_dict(state)
    loop._epoch, loop._iter = meta["epoch"], meta["iter"]
    runner.history = meta.get("history", [])
    runner.validation_pending = meta.get("validation_pending", False)
    runner.set_randomness(**{**runner._randomness_cfg, "seed": meta["seed"]})
    loop.dataloader.batch_sampler.sampler.seed = meta["seed"]
    runner.say(f"Resuming {checkpoint.path} at step {loop.iter} of {loop.max_iters}.")


def _refuse_changes(runner: Any, checkpoint: Checkpoint, classes: tuple[str, ...]) -> None:
    """The saved schedule and optimiser would silently override new settings, or not fit them."""
    meta, steps = checkpoint.meta, len(runner.train_dataloader)
    pairs: dict[str, tuple[Any, ...]] = {
        "the classes": (checkpoint.classes or classes, classes),
        "the steps in an epoch (images / batch size / processes)": (
            meta.get("steps_per_epoch") or meta["iter"] // max(meta["epoch"], 1),
            steps,
        ),
    }
    if checkpoint.config is not None:
        old, new = checkpoint.config, to_plain(runner.cfg._cfg_dict)
        pairs["the number of epochs"] = (old["train_cfg"]["max_epochs"], runner.max_epochs)
        pairs["the optimiser"] = tuple(c["optim_wrapper"]["optimizer"] for c in (old, new))
        pairs["the schedule"] = tuple(c.get("param_scheduler") for c in (old, new))
    for name, (before, now) in pairs.items():
        if before != now:
            raise UserError(
                f"{checkpoint.path}: cannot resume, because {name} changed from {before} to {now}. "
                "Repeat the run's own command with --resume, or start a new run from its weights "
                f"with `--cfg-options load_from={checkpoint.path}` and another --work-dir."
            )
