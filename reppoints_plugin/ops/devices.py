"""Where a model runs, and in which precision."""

from typing import Any

import torch

from ..errors import UserError, first_line


def pick_device(name: str | torch.device | None = None) -> torch.device:
    """Give the named device, once it has shown that it works. By default CUDA, else the CPU.

    Apple's `mps` is used only when it is named, as nothing here has run on it.
    """
    name = name or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:  # torch raises each, by backend
        if "no kernel image" in str(error):  # CUDA's words for a GPU that the build leaves out
            major, minor = torch.cuda.get_device_capability(device)
            raise UserError(
                f"The GPU {torch.cuda.get_device_name(device)} is an sm_{major}{minor}, but this "
                f"torch was built for {', '.join(torch.cuda.get_arch_list())}. Install a build of "
                "torch for this GPU from pytorch.org, or use --device cpu."
            ) from error
        raise UserError(
            f"The device {str(name)!r} is not available here ({first_line(error)}). Try 'cpu'."
        ) from error
    return device


def to_device(
    values: Any, device: torch.device, dtype: torch.dtype = torch.float32
) -> torch.Tensor:
    """Put numbers on a device. Made there directly, they would wait for all its queued work."""
    # Only CUDA keeps the source alive during the copy. MPS would read freed memory.
    return torch.tensor(values, dtype=dtype).to(device, non_blocking=device.type == "cuda")


def amp_dtype(device: torch.device) -> torch.dtype:
    """The type of mixed precision: bf16 where the device has it, else fp16."""
    if device.type == "cuda":  # before Ampere, bf16 is emulated
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
    return torch.bfloat16 if device.type == "cpu" else torch.float16


def autocast(
    device: torch.device, enabled: bool = True, dtype: torch.dtype | None = None
) -> torch.autocast:
    """Run a block in mixed precision or, with `enabled=False`, in full precision."""
    if device.type == "meta":  # it has no autocast, and only shapes matter there
        return torch.autocast("cpu", enabled=False)
    return torch.autocast(device.type, (dtype or amp_dtype(device)) if enabled else None, enabled)


def autocast_dtype(device: torch.device) -> torch.dtype | None:
    """The type of the mixed precision that is now on, if it is."""
    if device.type == "meta" or not torch.is_autocast_enabled(device.type):
        return None
    return torch.get_autocast_dtype(device.type)
