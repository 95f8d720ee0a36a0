"""`reppoints train`."""

import argparse
import time
from pathlib import Path
from typing import Any

from ..errors import UserError
from ..progress import clock
from . import common

HELP = "Train a detector."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add mmdet's flags, and ours."""
    add = parser.add_argument
    add("config", help="a config file, or a name from `reppoints configs`")
    common.add_run_arguments(parser, "work_dirs/CONFIG")
    add("--epochs", type=common.positive, metavar="N", help="rescale the schedule to N epochs")
    add("--seed", type=common.seed, metavar="N", help="the random seed (default: 0)")
    add("--amp", action="store_true", help="mixed precision: fp16 on a GPU, bf16 on a CPU")
    add("--auto-scale-lr", action="store_true", help="fit the learning rate to the batch size")
    add(
        "--resume",
        nargs="?",
        const="auto",
        metavar="CHECKPOINT",
        help="continue the run in the work folder, or from CHECKPOINT",
    )


def run(args: argparse.Namespace) -> int:
    """Apply the flags to the config, and train."""
    from ..config.loading import load_config
    from ..config.schedule import set_epochs

    config = load_config(args.config, args.cfg_options)
    config.launcher = common.launcher(args)
    default = Path("work_dirs", Path(config.filename).stem)
    config.work_dir = args.work_dir or config.get("work_dir") or str(default)
    if args.epochs:
        set_epochs(config, args.epochs)
    if args.seed is not None:
        config.randomness = dict(config.get("randomness", {}), seed=args.seed)
    if args.amp:
        config.optim_wrapper.update(type="AmpOptimWrapper", loss_scale="dynamic")
    if args.auto_scale_lr:
        if "base_batch_size" not in (config.get("auto_scale_lr") or {}):
            raise UserError(
                f"{config.filename}: --auto-scale-lr needs auto_scale_lr.base_batch_size."
            )
        config.auto_scale_lr.enable = True
    if args.resume:
        config.resume = True
        # mmengine resumes from `load_from`, but a run that starts over still fine-tunes from it.
        config.fine_tune_from = config.get("load_from")
        config.load_from = None if args.resume == "auto" else args.resume
    _train(config, args.data)
    return 0


def _train(config: Any, data: Path | None) -> None:
    """Train, and print a summary."""
    from ..engine import run_folder as names
    from ..engine.training import announce, prepare_training

    started = time.monotonic()
    runner = prepare_training(config, data)
    try:
        runner.train()
    except KeyboardInterrupt:
        announce("\nTo continue, repeat the command with --resume.")
        raise
    runner.write_reports()
    lines = [f"\nTrained {runner.epoch} epochs in {clock(time.monotonic() - started)}."]
    if runner.best:
        first, *classes = common.score_lines(runner.best)
        lines += [f"Best on validation, at epoch {runner.best['epoch']}: {first}", *classes]
    files = [names.BEST, names.LAST, names.METRICS, names.CURVES, names.CONFIG]
    log = f"{runner.timestamp}/{runner.timestamp}.log"
    announce(*lines, common.written(Path(config.work_dir), [*files, log]))
