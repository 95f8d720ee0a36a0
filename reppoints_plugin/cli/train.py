"""`reppoints train`."""

import argparse

from ..console import announce, keep_freed_memory
from . import common

HELP = "Train a detector."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add a flag for each keyword of `train`."""
    add = parser.add_argument
    add("config", help="a config file, or a name from `reppoints configs`")
    common.add_run_arguments(parser, "work_dirs/CONFIG")
    common.add_flags(parser, "--oriented", "--epochs")
    common.add_size(parser, "the config's")
    add("--batch-size", type=common.positive, metavar="N", help="images per batch, in each process")
    add("--tile", type=int, metavar="N", help="cut images into tiles of N pixels for training")
    flipping = parser.add_mutually_exclusive_group().add_argument
    flipping("--no-flip", action="store_true", help="never flip or rotate images")
    flipping(
        "--flip",
        action="store_const",
        const=True,
        help="flip images even if two class names differ only by left and right",
    )
    add("--weights", metavar="CHECKPOINT", help="fine-tune this trained detector")
    add(
        "--resume",
        nargs="?",
        const=True,
        default=False,
        metavar="CHECKPOINT",
        help="continue the run in the output folder, or continue from CHECKPOINT",
    )
    add("--seed", type=int, metavar="N", help="the random seed (default: 0)")
    add("--auto-scale-lr", action="store_true", help="scale the learning rate by the batch size")


def run(args: argparse.Namespace) -> int:
    """Train, and print a summary."""
    from ..api import train

    keep_freed_memory()
    try:
        announce(f"\n{train(**vars(args))}")
    except KeyboardInterrupt:
        announce("\nTo continue, repeat the command with --resume.")
        raise
    return 0
