"""`reppoints configs`."""

import argparse
import itertools

HELP = "List the configs that ship with the package."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """There are none."""


def run(args: argparse.Namespace) -> int:
    """Print each config's name, and the comment that opens its file."""
    from ..checkpoints.published import PUBLISHED
    from ..config.loading import SHIPPED, shipped_configs

    for folder, paths in itertools.groupby(shipped_configs().values(), lambda p: p.parent.name):
        print(f"{folder}/")
        for path in paths:
            about = path.read_text(encoding="utf-8").splitlines()[0].removeprefix("# ")
            if path.stem in PUBLISHED:
                about += " Its name is also a CHECKPOINT, trained on COCO."
            print(f"  {path.stem}\n      {about}")
    print(f"\nThe files are in {SHIPPED}.")
    print("Inherit from one with _base_ = 'reppoints_plugin::FOLDER/NAME.py'.")
    return 0
