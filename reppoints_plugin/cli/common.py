"""What `train`, `test` and `demo` share: mmdet's flags, and the closing summary."""

import argparse
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from mmengine.config import DictAction


def positive(text: str) -> int:
    """An argparse type for counts."""
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def seed(text: str) -> int:
    """An argparse type for seeds, which numpy limits."""
    if not 0 <= int(text) < 2**32:
        raise argparse.ArgumentTypeError("must be from 0 to 2**32 - 1")
    return int(text)


def add_size(parser: argparse.ArgumentParser, default: str = "the checkpoint's") -> None:
    """Add `--size`, whose list `config.size.as_size` takes."""
    about = f"resize images to fit N pixels, or LONG SHORT (default: {default})"
    parser.add_argument("--size", type=positive, nargs="+", metavar="N", help=about)


def add_device_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags that say where and how the model runs."""
    add = parser.add_argument
    add("--device", help="such as cpu or cuda:1 (default: CUDA if there is one)")
    add("--amp", action="store_true", help="mixed precision: bf16 where there is any, else fp16")
    add("--compile", action="store_true", help="run the model through torch.compile")


def add_run_arguments(parser: argparse.ArgumentParser, default_folder: str) -> None:
    """Add the flags of both `train` and `test`."""
    add = parser.add_argument
    add("--data", type=Path, metavar="DIR", help="a folder of images with COCO JSON labels")
    add("--work-dir", metavar="DIR", help=f"where to write (default: {default_folder})")
    add(
        "--cfg-options",
        nargs="+",
        action=DictAction,
        metavar="KEY=VALUE",
        help="override the config, as in train_dataloader.batch_size=8",
    )
    add(
        "--launcher",
        choices=["none", "pytorch", "slurm", "mpi"],
        default="none",
        help="what started the processes (torchrun is recognised without this)",
    )
    add("--local_rank", "--local-rank", type=int, default=0, help="set by the launcher")


def launcher(args: argparse.Namespace) -> str:
    """The launcher to use. Under torchrun, separate runs in one folder are never what is meant."""
    os.environ.setdefault("LOCAL_RANK", str(args.local_rank))
    under_torchrun = "TORCHELASTIC_RUN_ID" in os.environ
    return "pytorch" if args.launcher == "none" and under_torchrun else args.launcher


def score_lines(scores: Mapping[str, float]) -> list[str]:
    """The headline scores, and the AP of each class."""
    headline = {"coco/bbox_mAP": "AP", "coco/bbox_mAP_50": "AP50", "coco/bbox_mAP_75": "AP75"}
    lines = [
        "  ".join(f"{name} {scores[key]:.3f}" for key, name in headline.items() if key in scores)
    ]
    prefix = "coco/AP/"
    classes = [(k.removeprefix(prefix), v) for k, v in scores.items() if k.startswith(prefix)]
    if len(classes) > 20:
        return [*lines, "  The AP of each class is in metrics.json."]
    return lines + [
        f"  {value:.3f}  {ascii(n) if not n.isprintable() else n}" for n, value in classes
    ]


def written(folder: Path, names: Iterable[str]) -> str:
    """Name those of the files that exist."""
    return f"Written in {folder}: " + ", ".join(n for n in names if (folder / n).exists())
