"""`reppoints test`."""

import argparse

from ..console import announce
from . import common

HELP = "Score a checkpoint."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add a flag for each keyword of `evaluate`."""
    add = parser.add_argument
    add("config", nargs="?", help="needed only for a checkpoint from elsewhere")
    add("checkpoint", help="a .pth or .onnx file, a published model's name, a URL, or hf://...")
    common.add_run_arguments(parser, "a folder beside the checkpoint")
    splits = ["train", "val", "test", "all"]
    add("--split", choices=splits, help="default: test if the data has it, else val")
    common.add_size(parser)
    common.add_flags(parser, "--tile", "--tta", "--iou", "--max-det")
    add("--out", metavar="FILE.pkl", help="also dump the predictions in mmdet's format")
    add("--show", action="store_true", help="show each result in a window")
    add("--show-dir", metavar="DIR", help="draw each result into DIR")
    add("--wait-time", type=float, default=2, metavar="S", help="seconds for each --show")


def run(args: argparse.Namespace) -> int:
    """Score the checkpoint, and print a summary."""
    from ..api import evaluate

    announce(str(evaluate(**vars(args))))
    return 0
