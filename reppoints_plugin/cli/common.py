"""The flags that several commands share."""

import argparse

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


def add_size(parser: argparse.ArgumentParser, default: str = "the checkpoint's") -> None:
    """Add `--size`, whose list `as_size` takes."""
    about = f"resize images to fit N pixels, or LONG SHORT (default: {default})"
    parser.add_argument("--size", type=positive, nargs="+", metavar="N", help=about)


def add_label_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags that say how to read a data set."""
    add = parser.add_argument
    add("--images", metavar="DIR", help="where the images are, if the labels do not show it")
    add("--label-format", metavar="NAME", help="the format to read, if a folder holds several")
    add_classes(parser)


def add_oriented(parser: argparse.ArgumentParser) -> None:
    about = "whether boxes are rotated rectangles (default: only for DOTA and YOLO-OBB labels)"
    parser.add_argument("--oriented", action=argparse.BooleanOptionalAction, help=about)


def add_classes(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--classes", nargs="+", metavar="NAME", help="use only these classes")


def add_limits(parser: argparse.ArgumentParser) -> None:
    """Add the flags that say which of a model's overlapping or many detections are kept."""
    add = parser.add_argument
    add("--iou", type=float, metavar="X", help="the IoU threshold of non-maximum suppression")
    add("--max-det", type=positive, metavar="N", help="the most detections in an image or a tile")


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="such as cpu or cuda:1 (default: CUDA if there is one)")


def add_device_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags that say where and how the model runs."""
    add = parser.add_argument
    add_device(parser)
    add("--amp", action="store_true", help="mixed precision: bf16 where there is any, else fp16")
    add("--compile", action="store_true", help="run the model through torch.compile")


def add_run_arguments(parser: argparse.ArgumentParser, default_folder: str) -> None:
    """Add the flags of both `train` and `test`."""
    add = parser.add_argument
    about = "a folder of labelled images, or its label file; repeat the flag to join several sets"
    add("--data", action="append", metavar="DIR", help=about)
    add_label_arguments(parser)
    add("--work-dir", metavar="DIR", help=f"where to write (default: {default_folder})")
    add_device_arguments(parser)
    add(
        "--cfg-options",
        nargs="+",
        type=_setting,
        action=DictAction,
        metavar="KEY=VALUE",
        help="override the config, as in optim_wrapper.optimizer.lr=0.001",
    )
    add(
        "--launcher",
        choices=["none", "pytorch", "slurm", "mpi"],
        default="none",
        help="what started the processes (torchrun is recognised without this)",
    )
    add("--local_rank", "--local-rank", type=int, default=0, help="set by the launcher")
