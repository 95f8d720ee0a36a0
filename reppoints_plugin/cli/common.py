"""The flags that several commands share."""

import argparse
from typing import Any

from mmengine.config import DictAction


def positive(text: str) -> int:
    """An argparse type for counts."""
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def _setting(text: str) -> str:
    if "=" not in text:
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    return text


FLAGS: dict[str, dict[str, Any]] = {
    "--amp": dict(action="store_true", help="mixed precision: bf16 where there is any, else fp16"),
    "--cfg-options": dict(
        nargs="+",
        type=_setting,
        action=DictAction,
        metavar="KEY=VALUE",
        help="override the config, as in optim_wrapper.optimizer.lr=0.001",
    ),
    "--classes": dict(nargs="+", metavar="NAME", help="use only these classes"),
    "--compile": dict(action="store_true", help="run the model through torch.compile"),
    "--config": dict(help="a config's path or name; only for a checkpoint from elsewhere"),
    "--device": dict(help="such as cpu or cuda:1 (default: CUDA if there is one)"),
    "--epochs": dict(type=positive, metavar="N", help="rescale the schedule to N epochs"),
    "--images": dict(metavar="DIR", help="where the images are, if the labels do not show it"),
    "--iou": dict(type=float, metavar="X", help="the IoU threshold of non-maximum suppression"),
    "--label-format": dict(metavar="NAME", help="the format to read, if a folder holds several"),
    "--max-det": dict(type=positive, metavar="N", help="the most detections in an image or a tile"),
    "--oriented": dict(
        action=argparse.BooleanOptionalAction,
        help="whether boxes are rotated rectangles (default: only for DOTA and YOLO-OBB labels)",
    ),
    "--tile": dict(
        type=int,
        metavar="N",
        help="detect in overlapping tiles of N pixels; 0 for none (default: as trained)",
    ),
    "--tta": dict(action="store_true", help="test at several scales, with and without a flip"),
}


def add_flags(parser: argparse.ArgumentParser, *names: str) -> None:
    """Add these of `FLAGS`."""
    for name in names:
        parser.add_argument(name, **FLAGS[name])


def add_size(parser: argparse.ArgumentParser, default: str = "the checkpoint's") -> None:
    """Add `--size`, whose list `as_size` takes."""
    about = f"resize images to fit N pixels, or LONG SHORT (default: {default})"
    parser.add_argument("--size", type=positive, nargs="+", metavar="N", help=about)


def add_run_arguments(parser: argparse.ArgumentParser, default_folder: str) -> None:
    """Add the flags of both `train` and `test`."""
    add = parser.add_argument
    about = "a folder of labelled images, or its label file; repeat the flag to join several sets"
    add("--data", action="append", metavar="DIR", help=about)
    add_flags(parser, "--images", "--label-format", "--classes")
    add("--work-dir", metavar="DIR", help=f"where to write (default: {default_folder})")
    add_flags(parser, "--device", "--amp", "--compile", "--cfg-options")
    add(
        "--launcher",
        choices=["none", "pytorch", "slurm", "mpi"],
        default="none",
        help="what started the processes (torchrun is recognised without this)",
    )
    add("--local_rank", "--local-rank", type=int, default=0, help="set by the launcher")
