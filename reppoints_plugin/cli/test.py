"""`reppoints test`."""

import argparse

from ..console import announce
from . import common

HELP = "Score a model on labelled images, and write a report of its errors."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add a flag for each keyword of `evaluate`."""
    add = parser.add_argument
    add("config", nargs="?", **common.FLAGS["--config"])
    add("checkpoint", help="a .pth or .onnx file, a published model's name, a URL, or hf://...")
    common.add_run_arguments(parser, "a folder beside the checkpoint")
    about = "the images to score (default: test if it exists, else val)"
    add("--split", choices=["train", "val", "test", "all"], help=about)
    common.add_size(parser)
    common.add_flags(parser, "--tile", "--tta", "--iou", "--max-det")
    add("--out", metavar="FILE.pkl", help="also save the detections in mmdet's format")
    add("--show", action="store_true", help="show each image with its detections in a window")
    add("--show-dir", metavar="DIR", help="save each image with its detections in DIR")
    add("--wait-time", type=float, default=2, metavar="S", help="seconds to show each image")


def run(args: argparse.Namespace) -> int:
    """Score the checkpoint, and print a summary."""
    from ..api import evaluate

    announce(str(evaluate(**vars(args))))
    return 0
