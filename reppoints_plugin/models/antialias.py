"""torch's antialiased bicubic resize, which ViTs apply to their position embedding, for ONNX."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode


class ResizeByMatrices(TorchFunctionMode):
    """Within this block, that resize is two matrix products, which export at any size."""

    def __torch_function__(
        self, func: Callable, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if not (func is F.interpolate and kwargs["antialias"] and kwargs["mode"] == "bicubic"):
            return func(*args, **kwargs)
        maps, (height, width) = args[0], kwargs["size"]
        rows, columns = _weights(maps.shape[2], height), _weights(maps.shape[3], width)
        return rows.to(maps) @ maps @ columns.to(maps).transpose(0, 1)


def _weights(old: int, new: int) -> Tensor:
    """The share (new, old) of each old cell in each new one."""
    step = torch.ones(()) * old / new
    centres = (torch.arange(new)[:, None] + 0.5) * step
    # Keys's kernel with a = -0.5, widened by the step when shrinking.
    distance = (torch.arange(old) + 0.5 - centres).abs() / step.clamp(min=1)
    near = (1.5 * distance - 2.5) * distance**2 + 1
    far = ((2.5 - 0.5 * distance) * distance - 4) * distance + 2
    weights = torch.where(distance < 1, near, far) * (distance < 2)
    return weights / weights.sum(dim=1, keepdim=True)
