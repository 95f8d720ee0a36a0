"""`reppoints demo`."""

import argparse
import itertools
import shlex
from pathlib import Path

from ..errors import UserError
from ..files import is_output
from . import common

HELP = "Generate a small dataset, train and test a model on it, and draw the results."
CONFIG = "reppoints-demo_shapes"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the few flags that a demo needs."""
    add = parser.add_argument
    add("--work-dir", type=Path, help="the output folder (default: a new folder in work_dirs/)")
    common.add_flags(parser, "--epochs", "--device", "--amp")
    add("--oriented", action="store_true", help="generate and train on rotated bounding boxes")


def run(args: argparse.Namespace) -> int:
    """Print and run the commands that a user would type."""
    from ..data.shapes import write_shapes
    from ..engine.run_folder import BEST, LAST
    from . import main

    numbered = (Path("work_dirs", "demo" if n == 1 else f"demo{n}") for n in itertools.count(1))
    folder = args.work_dir or next(path for path in numbered if not path.exists())
    data, best = folder / "shapes", folder / BEST
    flags = ["--epochs", args.epochs] if args.epochs else []
    if args.amp:
        flags.append("--amp")
    device = ["--device", args.device] if args.device else []
    labels = "train/labelTxt/train_0001.txt" if args.oriented else "annotations/train.json"
    if is_output(data / labels, "demo") and (folder / LAST).exists():
        flags.append("--resume")  # an earlier demo ran here
    elif (folder / LAST).exists() or (folder / BEST).exists():
        raise UserError(f"{folder} already holds another run. Choose another --work-dir.")
    print(f"Generating images in {data}", flush=True)
    write_shapes(data, oriented=args.oriented)
    for command in (
        ["train", CONFIG, "--data", data, "--work-dir", folder, *flags],
        ["test", best, "--data", data, "--split", "test", "--show-dir", folder / "pictures"],
    ):
        words = list(map(str, command + device))
        print(f"\n$ reppoints {shlex.join(words)}", flush=True)
        if status := main(words):
            return status
    print("\nTo train on your own data, run: reppoints train reppoints-nano --data DIR")
    return 0
