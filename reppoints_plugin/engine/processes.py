"""Starts and ends distributed runs on GPUs or CPUs. mmengine supports only GPUs."""

import atexit
import gc
import os
import subprocess
from datetime import timedelta
from typing import Any

import torch

# If this were first imported after joining, its default arguments would keep the group for ever.
import torch.distributed.nn
from mmengine import dist
from mmengine.config import Config
from mmengine.registry import MODEL_WRAPPERS
from torch import nn

from ..errors import UserError
from ..ops.devices import pick_device

# Where each launcher gives a process its rank, and the number of processes.
_VARIABLES = {
    "pytorch": ("RANK", "WORLD_SIZE"),
    "slurm": ("SLURM_PROCID", "SLURM_NTASKS"),
    "mpi": ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
}


def join(config: Config) -> torch.device:
    """Join the launcher's process group if that is needed, and return this process's device."""
    launcher, name = config.get("launcher", "none"), config.get("device")
    if launcher == "none":
        return pick_device(name)
    if name not in (None, "cpu", "cuda"):
        raise UserError(
            f"Several processes cannot share the device {name!r}. Give 'cuda' or 'cpu', and "
            "choose among GPUs with CUDA_VISIBLE_DEVICES."
        )
    on_gpus = name != "cpu" and torch.cuda.is_available()
    if not dist.is_distributed():
        settings = config.get("env_cfg", {}).get("dist_cfg", {})
        rank, count = (int(_variable(key, launcher)) for key in _VARIABLES[launcher])
        if launcher != "slurm":  # With Slurm, the address comes from its list of nodes.
            _variable("MASTER_ADDR", launcher)
        if on_gpus:
            dist.init_dist(launcher, **settings)
            # mmengine wraps the model for the GPU that this names, but under MPI never sets it.
            os.environ["LOCAL_RANK"] = str(torch.cuda.current_device())
        else:
            _join_cpus(launcher, rank, count, settings)
        atexit.register(_leave)
    return pick_device(f"cuda:{torch.cuda.current_device()}" if on_gpus else name)


def _leave() -> None:
    """End gloo's threads while Python still runs.

    These threads need the GIL to free the tensors of a finished exchange. If one asks for it
    during Python's shutdown, the process aborts. They end with the last reference to the group.
    """
    if dist.is_distributed() and torch.distributed.get_backend() == "gloo":
        gc.collect()  # A runner is in a reference cycle, and its model refers to the group.
        torch.distributed.destroy_process_group()


def _variable(key: str, launcher: str) -> str:
    if key not in os.environ:
        raise UserError(
            f"--launcher {launcher} needs the environment variable {key}, which is not set. Start "
            "the command with torchrun, srun or mpirun, or remove --launcher."
        )
    return os.environ[key]


def _join_cpus(launcher: str, rank: int, count: int, settings: dict[str, Any]) -> None:
    if "MASTER_ADDR" not in os.environ:
        command = ["scontrol", "show", "hostname", _variable("SLURM_NODELIST", launcher)]
        os.environ["MASTER_ADDR"] = subprocess.check_output(command, text=True).split()[0]
    os.environ["MASTER_PORT"] = str(settings.get("port") or os.environ.get("MASTER_PORT", 29500))
    timeout = timedelta(seconds=settings["timeout"]) if settings.get("timeout") else None
    torch.distributed.init_process_group("gloo", rank=rank, world_size=count, timeout=timeout)


def wrap_on_cpus(model: nn.Module, config: Config) -> nn.Module:
    """Wrap a model for several processes, as mmengine would but with no device numbers."""
    if config.get("sync_bn"):
        raise UserError("sync_bn works only on GPUs. Remove it to train on CPUs.")
    unused = config.get("find_unused_parameters", False)
    wrapper = config.get("model_wrapper_cfg") or dict(
        broadcast_buffers=False, find_unused_parameters=unused
    )
    defaults = dict(type="MMDistributedDataParallel", module=model)
    return MODEL_WRAPPERS.build(wrapper, default_args=defaults)


def anywhere(*flags: bool) -> list[bool]:
    """Whether each flag is set in any process."""
    return [any(column) for column in zip(*dist.all_gather_object(flags), strict=True)]
