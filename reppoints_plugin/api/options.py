"""The options that `train` and `evaluate` share."""

import os
import random
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.config import Config

from ..data.layout import Split, find_layout
from ..errors import UserError

LAUNCHERS = ("none", "pytorch", "slurm", "mpi")


def require_whole(lowest: int, **numbers: Any) -> None:
    """Refuse any of the named numbers that is given, and is not a whole one from `lowest` up."""
    for name, number in numbers.items():
        # numpy's limit on a seed is far above any other count.
        if number is not None and not (type(number) is int and lowest <= number < 2**32):
            raise UserError(f"{name} cannot be {number!r}. Give a whole number from {lowest} up.")


def set_placement(
    config: Config, device: str | None, compile: bool, launcher: str, local_rank: int
) -> None:
    """Say in `config` where and how the model runs."""
    if launcher not in LAUNCHERS:
        raise UserError(f"launcher cannot be {launcher!r}. Choose from {', '.join(LAUNCHERS)}.")
    # Under torchrun, separate runs in one folder are never what is meant.
    if launcher == "none" and "TORCHELASTIC_RUN_ID" in os.environ:
        launcher = "pytorch"
    if launcher == "pytorch":
        os.environ.setdefault("LOCAL_RANK", str(local_rank))
    config.launcher = launcher
    if device is not None:
        config.device = str(device)
    if compile:
        config.compile = config.get("compile") or True


@contextmanager
def restoring_randomness() -> Iterator[None]:
    """Undo a run's seeding, or a search that draws its next settings would draw the same ones."""
    import torch

    python, numpy = random.getstate(), np.random.get_state()
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    try:
        with torch.random.fork_rng(gpus, device_type="cuda"):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


def find_data(data: str | Path | None, images: str | Path | None) -> dict[str, Split] | None:
    """The splits of the folder that the user gave, if any."""
    if data is None and images is not None:
        raise UserError(f"{images}: --images goes with --data, which names the labels.")
    return None if data is None else find_layout(data, images)
