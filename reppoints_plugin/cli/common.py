"""The flags that several commands share."""

import argparse
from typing import Any


def positive(text: str) -> int:
    """An argparse type for counts."""
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


class _Settings(argparse.Action):
    """mmengine's `DictAction`. It is imported late, since the light install has no mmengine."""

    def __call__(self, parser: Any, namespace: Any, values: Any, flag: Any = None) -> None:
        from mmengine.config import DictAction

        if wrong := [text for text in values if "=" not in text]:
            raise argparse.ArgumentError(self, f"{wrong[0]!r} is not KEY=VALUE")
        DictAction(self.option_strings, self.dest)(parser, namespace, values)


FLAGS: dict[str, dict[str, Any]] = {
    "--amp": dict(action="store_true", help="use mixed precision: bf16 if supported, else fp16"),
    "--cfg-options": dict(
        nargs="+",
        action=_Settings,
        metavar="KEY=VALUE",
        help="override config entries, for example optim_wrapper.optimizer.lr=0.001",
    ),
    "--classes": dict(nargs="+", metavar="NAME", help="use only these classes"),
    "--compile": dict(action="store_true", help="run the model through torch.compile"),
    "--config": dict(help="a config's path or name; needed for mmdet checkpoints and custom parts"),
    "--device": dict(help="for example cpu or cuda:1 (default: cuda if it is available)"),
    "--epochs": dict(type=positive, metavar="N", help="train for N epochs"),
    "--images": dict(metavar="DIR", help="the images' folder, if it is not found automatically"),
    "--iou": dict(type=float, metavar="X", help="the IoU threshold of non-maximum suppression"),
    "--label-format": dict(metavar="NAME", help="the format to read, if a folder has several"),
    "--max-det": dict(
        type=positive, metavar="N", help="keep at most N detections per image or tile"
    ),
    "--oriented": dict(
        action=argparse.BooleanOptionalAction,
        help="whether to use rotated bounding boxes (default: only for DOTA and YOLO-OBB labels)",
    ),
    "--tile": dict(
        type=int,
        metavar="N",
        help="detect in overlapping tiles of N pixels; 0 turns tiles off (default: as in training)",
    ),
    "--tta": dict(action="store_true", help="test-time augmentation: several sizes, and a flip"),
}


def add_flags(parser: argparse.ArgumentParser, *names: str) -> None:
    """Add the named flags from `FLAGS`."""
    for name in names:
        parser.add_argument(name, **FLAGS[name])


def add_size(parser: argparse.ArgumentParser, default: str = "the checkpoint's") -> None:
    """Add `--size`. Its value is a list that `as_size` accepts."""
    about = "resize images to fit N x N pixels; two numbers give the long and the short side"
    about += f" (default: {default})"
    parser.add_argument("--size", type=positive, nargs="+", metavar="N", help=about)


def add_run_arguments(parser: argparse.ArgumentParser, default_folder: str) -> None:
    """Add the flags of both `train` and `test`."""
    add = parser.add_argument
    about = "a folder of labelled images, or its label file; repeat the flag to join datasets"
    add("--data", action="append", metavar="DIR", help=about)
    add_flags(parser, "--images", "--label-format", "--classes")
    add("--work-dir", metavar="DIR", help=f"the output folder (default: {default_folder})")
    add_flags(parser, "--device", "--amp", "--compile", "--cfg-options")
    add(
        "--launcher",
        choices=["none", "pytorch", "slurm", "mpi"],
        default="none",
        help="the launcher for distributed training or scoring (not needed with torchrun)",
    )
    add("--local_rank", "--local-rank", type=int, default=0, help="set by the launcher")
