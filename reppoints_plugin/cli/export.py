"""`reppoints export`."""

import argparse
from pathlib import Path

from . import common

HELP = "Export a checkpoint to ONNX, and check the file against PyTorch."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `export`."""
    add = parser.add_argument
    add("checkpoint", metavar="CHECKPOINT", help="a path, a URL or a published model's name")
    add("--out", type=Path, required=True, metavar="FILE.onnx", help="the file to write")
    common.add_size(parser)
    about = "make a faster file for images of this width and height (default: any size)"
    add("--shape", type=common.positive, nargs=2, metavar=("W", "H"), help=about)
    about = "quantise to int8, and compare the AP and speed with fp32 (needs --data)"
    add("--int8", action="store_true", help=about)
    add("--data", action="append", metavar="DIR", help="the labelled images that --int8 needs")
    common.add_flags(parser, "--images", "--label-format", "--iou", "--max-det", "--config")


def run(args: argparse.Namespace) -> int:
    """Export. That prints what was checked."""
    from ..api import export

    export(**vars(args))
    return 0
