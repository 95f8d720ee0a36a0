"""`reppoints configs`."""

import argparse
from pathlib import Path

HELP = "List the included configs, and say what each is for."
GROUPS = {
    "finetune": "For your own data",
    "backbones": "For your own data, with other backbones",
    "reppoints": "RepPoints v1 on COCO",
    "reppoints_v2": "Improved v1 and RepPoints v2 on COCO",
    "baselines": "Baselines and the demo",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """This command has no arguments."""


def run(args: argparse.Namespace) -> int:
    """Print each config's name, and the comment on the first line of its file."""
    from ..checkpoints.published import PUBLISHED
    from ..config.loading import SHIPPED, shipped_configs

    for group, title in GROUPS.items():
        paths = [path for path in shipped_configs().values() if _group_of(path) == group]
        print(f"{title} (in {paths[0].parent.name}/):")
        for path in paths:
            purpose = path.read_text(encoding="utf-8").splitlines()[0].removeprefix("# ")
            print(f"  {path.stem}\n      {purpose}")
            if path.stem in PUBLISHED:
                print("      You can use this name as a checkpoint. Its weights are downloaded.")
        print()
    print(f"The files are in {SHIPPED}.")
    print("To inherit from one, write _base_ = 'reppoints_plugin::FOLDER/NAME.py' in your config.")
    return 0


def _group_of(path: Path) -> str:
    is_baseline = path.stem.startswith(("reppoints-v1-", "reppoints-demo"))
    return "baselines" if is_baseline else path.parent.name
