"""`reppoints test`."""

import argparse
from pathlib import Path

from ..errors import UserError
from . import common

HELP = "Score a checkpoint."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add mmdet's flags, and ours."""
    add = parser.add_argument
    add("config", nargs="?", help="needed only for a checkpoint from elsewhere")
    add("checkpoint", type=Path)
    common.add_run_arguments(parser, "a folder beside the checkpoint")
    add("--split", choices=["val", "test"], help="default: test if the data has it, else val")
    add("--tta", action="store_true", help="test at several scales, and flipped")
    add("--out", metavar="FILE.pkl", help="also dump the predictions in mmdet's format")
    add("--show", action="store_true", help="show each result in a window")
    add("--show-dir", metavar="DIR", help="draw each result into DIR")
    add("--wait-time", type=float, default=2, metavar="S", help="seconds for each --show")


def run(args: argparse.Namespace) -> int:
    """Score the checkpoint, and print the COCO table."""
    if args.out and not args.out.endswith((".pkl", ".pickle")):
        raise UserError(f"{args.out}: --out writes a pickle, so its name must end in .pkl.")

    from mmdet.evaluation import DumpDetResults

    from ..checkpoints.files import read_checkpoint
    from ..checkpoints.stored_config import stored_config
    from ..config.loading import load_config
    from ..engine.run_folder import METRICS
    from ..engine.runner import Runner
    from ..engine.scoring import PREDICTIONS, prepare_scoring
    from ..engine.training import announce
    from ..files import write_json
    from ..inference.tta import with_tta

    checkpoint = read_checkpoint(args.checkpoint)
    config = load_config(args.config) if args.config else stored_config(checkpoint)
    config.merge_from_dict(args.cfg_options or {})
    config.launcher = common.launcher(args)
    name = "_".join([args.split or "test", args.checkpoint.stem, *["tta"] * args.tta])
    folder = Path(args.work_dir or args.checkpoint.parent / name)
    config.work_dir = str(folder)
    prepare_scoring(config, checkpoint, args.data, args.split)
    if args.tta:
        with_tta(config)
    if args.show or args.show_dir:
        drawing = dict(out_dir=args.show_dir, show=args.show, wait_time=args.wait_time)
        config.custom_hooks.append(dict(type="reppoints_plugin.DrawHook", **drawing))

    runner = Runner.from_cfg(config)
    if args.out:
        runner.test_evaluator.metrics.append(DumpDetResults(args.out, collect_device="gpu"))
    scores = runner.test()
    if runner.rank == 0:
        write_json(folder / METRICS, scores, indent=2)
    files = common.written(folder, [METRICS, PREDICTIONS])
    pictures = f"Pictures in {args.show_dir}" if args.show_dir else ""
    announce(*common.score_lines(scores), files, pictures)
    return 0
