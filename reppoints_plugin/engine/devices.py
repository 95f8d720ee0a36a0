"""Mixed precision and process groups on a CPU, which mmengine has only for GPUs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from mmengine.device import get_device
from mmengine.optim import OptimWrapper
from torch import nn

from ..config.loading import is_type


def on_cpu() -> bool:
    """Whether mmengine will put the model on the CPU."""
    return get_device() == "cpu"


class Bfloat16OptimWrapper(OptimWrapper):
    """Runs the forward pass in bf16, whose range needs no loss scaling."""

    @contextmanager
    def optim_context(self, model: nn.Module) -> Iterator[None]:
        """The context of the forward pass."""
        with super().optim_context(model), torch.autocast("cpu", torch.bfloat16):
            yield


def fit_precision(wrapper: Any) -> Any:
    """Give the optimiser wrapper's config, with bf16 in place of GPU mixed precision on a CPU."""
    if not (isinstance(wrapper, dict) and is_type(wrapper, "AmpOptimWrapper") and on_cpu()):
        return wrapper
    kept = {key: value for key, value in wrapper.items() if key not in ("loss_scale", "dtype")}
    return dict(kept, type=Bfloat16OptimWrapper)
