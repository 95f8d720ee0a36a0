"""Fits the learning-rate schedule to the length of the run."""

from typing import Any

from mmengine.config import Config

from ..errors import UserError
from ..settings import require_whole
from .parts import as_list, is_type

WARM_UP_SHARE = 0.2  # of all steps, at most
# The arguments of PipelineSwitchHook, YOLOXModeSwitchHook and EMAHook.
_EPOCHS_IN_HOOKS = {"switch_epoch", "num_last_epochs", "begin_epoch"}
_EPOCHS_IN_SCHEDULERS = {"end", "T_max", "step_size", "milestones"}
USUAL_EPOCHS, MOST_EPOCHS = 12, 100
_IMAGES_IN_A_RUN = 7200


def require_epochs(train_cfg: dict) -> None:
    """Refuse a training loop that does not count in epochs."""
    if not (is_type(train_cfg, "EpochBasedTrainLoop") or train_cfg.get("by_epoch")):
        raise UserError("train_cfg must count in epochs. Use type='EpochBasedTrainLoop'.")


def default_epochs(config: Config, images: int) -> int:
    """The number of epochs if `max_epochs` is None. A smaller data set gets more epochs.

    If a scheduler or a hook names an epoch, the config was written for `USUAL_EPOCHS`.
    """
    schedulers = (s for s in as_list(config.get("param_scheduler")) if s.get("by_epoch", True))
    if any(scheduler.keys() & _EPOCHS_IN_SCHEDULERS for scheduler in schedulers) or any(
        hook.keys() & _EPOCHS_IN_HOOKS for hook in as_list(config.get("custom_hooks"))
    ):
        return USUAL_EPOCHS
    seen = config.get("images_in_a_run", _IMAGES_IN_A_RUN)
    require_whole(1, images_in_a_run=seen)
    return min(max(round(seen / images), USUAL_EPOCHS), MOST_EPOCHS)


def set_epochs(config: Config, epochs: int) -> None:
    """Change the number of epochs, and rescale every setting that is counted in epochs."""
    require_epochs(config.train_cfg)
    before = config.train_cfg.max_epochs or USUAL_EPOCHS
    ratio = epochs / before
    config.train_cfg.max_epochs = epochs
    for scheduler in as_list(config.get("param_scheduler")):
        if not scheduler.get("by_epoch", True):
            continue
        if "begin" in scheduler:
            scheduler["begin"] = min(round(scheduler["begin"] * ratio), epochs - 1)
        if "end" in scheduler:
            scheduler["end"] = max(round(scheduler["end"] * ratio), scheduler.get("begin", 0) + 1)
        for key in ("T_max", "step_size"):
            if key in scheduler:
                scheduler[key] = max(round(scheduler[key] * ratio), 1)
        if "milestones" in scheduler:
            scheduler["milestones"] = [max(round(m * ratio), 1) for m in scheduler["milestones"]]
    for hook in as_list(config.get("custom_hooks")):
        for key in hook.keys() & _EPOCHS_IN_HOOKS:
            if 0 < hook[key] < before:  # An event that was inside the run stays inside it.
                hook[key] = min(max(round(hook[key] * ratio), 1), epochs - 1)
            else:
                hook[key] = round(hook[key] * ratio)
    if "val_begin" in config.train_cfg:
        config.train_cfg.val_begin = round(config.train_cfg.val_begin * ratio)
    if intervals := config.train_cfg.get("dynamic_intervals"):
        config.train_cfg.dynamic_intervals = [(round(at * ratio), n) for at, n in intervals]


def shorten_warm_up(schedulers: Any, steps: int) -> int | None:
    """Shorten a linear warm-up that is too long for `steps`. Return its new length, or None."""
    limit, changed = max(int(steps * WARM_UP_SHARE), 2), None
    for scheduler in as_list(schedulers):
        warms_up = is_type(scheduler, "LinearLR") and scheduler.get("end_factor", 1) == 1
        by_step = not scheduler.get("by_epoch", True) and scheduler.get("begin", 0) == 0
        if warms_up and by_step and scheduler.get("end", 0) > limit:
            scheduler["end"] = changed = limit
    return changed
