"""The options that `train` and `evaluate` share."""

import os
import random
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from mmengine.config import Config

from ..data.layout import Layout
from ..data.sets import Paths, read_sets
from ..errors import UserError

LAUNCHERS = ("none", "pytorch", "slurm", "mpi")


def set_placement(config: Config, device: str | None, launcher: str, local_rank: int) -> None:
    """Say in `config` where the model runs."""
    if launcher not in LAUNCHERS:
        raise UserError(f"The launcher cannot be {launcher!r}. Choose from {', '.join(LAUNCHERS)}.")
    # Under torchrun, the processes must train together, and not start separate runs in one folder.
    if launcher == "none" and "TORCHELASTIC_RUN_ID" in os.environ:
        launcher = "pytorch"
    if launcher == "pytorch":
        os.environ.setdefault("LOCAL_RANK", str(local_rank))
    config.launcher = launcher
    if device is not None:
        config.device = str(device)


@contextmanager
def restoring_randomness() -> Iterator[None]:
    """Restore the random generators, so that a caller's random search does not repeat itself."""
    import torch

    python, numpy = random.getstate(), np.random.get_state()
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    try:
        with torch.random.fork_rng(gpus, device_type="cuda"):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


def read_data(
    data: Paths | None, images: str | Path | None, label_format: str | None, oriented: bool | None
) -> Layout | None:
    """Read the splits of the user's datasets. The result is None if the user gave none."""
    if data is not None:
        return read_sets(data, images, label_format, oriented)
    for flag, value in (("--images", images), ("--label-format", label_format)):
        if value is not None:
            raise UserError(f"{value}: {flag} works only together with --data. Add --data DIR.")
    return None
