"""From a config and a data folder to a trained model."""

import os
from pathlib import Path

from mmengine.config import Config

from ..config import data_setup
from ..data.layout import find_layout
from ..errors import UserError
from . import run_folder
from .runner import Runner


def announce(*lines: str) -> None:
    """Print from the first process only, even before the processes have joined."""
    if os.environ.get("RANK", os.environ.get("SLURM_PROCID", "0")) == "0":
        print("\n".join(filter(None, lines)), flush=True)


def prepare_training(config: Config, data: Path | None = None) -> Runner:
    """Check the data, fit `config` to it in place, and build the runner. `.train()` runs it."""
    if not config.get("resume"):
        run_folder.refuse_overwrite(Path(config.work_dir), None)
    data_setup.use_own_readers(config)
    classes = data_setup.configured_classes(config, "train")
    if data is None:
        splits = data_setup.configured_splits(config, ("train", "val"))
    else:
        splits = find_layout(data)
        if "train" not in splits:
            raise UserError(f"{data}: has no training split, only {', '.join(splits)}.")
        for role in ("train", "val", "test"):
            if config.get(f"{role}_dataloader"):
                data_setup.use_split(config, role, splits.get(role) or splits["val"])
    if splits:  # a dataset of the user's own class is theirs to check
        report = data_setup.check(config, splits, classes)
        data_setup.use_classes(config, report.classes)
        caps = ""
        if data is not None:
            data_setup.set_num_classes(config, len(report.classes))
            caps = data_setup.follow_crowding(config, report.most_objects)
        announce(report.summary(), caps)
    return Runner.from_cfg(config)
