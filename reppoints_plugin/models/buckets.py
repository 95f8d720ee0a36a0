"""Padding batches to a few shapes, so that a few compiled graphs serve a whole run.

Plain padding would change the result: convolutions would read features where they had read zeros,
and group norms would average over more cells. `Cropped` makes them act as on the smaller batch.
"""

from collections.abc import Callable
from typing import Any

import torch
from mmdet.models import FPN, ResNet, ResNeXt
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

# COCO's batches, of up to 800 x 1344, then have three lengths on each of their two orientations.
_LONG_STEP, _SHORT_STEP = 224, 160
_MIN_OBJECTS = 128  # COCO has at most 93 in an image
ALIGNMENT = 32  # a batch's sides must be multiples of this, for an FPN to double its maps exactly


def bucket_shape(height: int, width: int) -> tuple[int, int]:
    """The (height, width) that a batch is padded to."""
    long = -(-max(height, width) // _LONG_STEP) * _LONG_STEP
    short = -(-max(min(height, width), long // 2) // _SHORT_STEP) * _SHORT_STEP
    return (min(short, long), long) if height <= width else (long, min(short, long))


def bucket_count(objects: int) -> int:
    """The number that each image's objects, or its crowds, are padded to."""
    return max(_MIN_OBJECTS, 1 << (objects - 1).bit_length())


def can_crop(backbone: Any, neck: Any, head: Any) -> bool:
    """Whether `Cropped` covers every layer that mixes cells, as the model is now set."""
    known = type(backbone) in (ResNet, ResNeXt) and type(neck) is FPN
    if not known or backbone.dcn or backbone.plugins or backbone.avg_down:
        return False
    for part in (backbone, neck, head):
        for layer in part.modules():
            frozen = part is backbone and type(layer) is nn.BatchNorm2d and not layer.training
            other_norm = "Norm" in type(layer).__name__ and not isinstance(layer, nn.GroupNorm)
            if (other_norm and not frozen) or hasattr(layer, "conv_offset"):
                return False
    return neck.upsample_cfg == dict(mode="nearest") and head.reppoints_cls_conv.gathers


class Cropped(TorchFunctionMode):
    """Within it, an input of `shape` (height, width) ends at `extent` (2,), as (width, height)."""

    def __init__(self, shape: tuple[int, int], extent: Tensor) -> None:
        super().__init__()
        self.shape, self.extent = shape, extent

    def __torch_function__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is F.group_norm:
            return self._group_norm(*args, **kwargs)
        # A ResNet's one pooling reads no cell past an even extent.
        if func is torch.conv2d and args[1].shape[2:] != (1, 1):
            args = (torch.where(self._inside(args[0]), args[0], 0), *args[1:])
        return func(*args, **kwargs)

    def _inside(self, maps: Tensor) -> Tensor:
        """Which cells (H, W) of maps (B, C, H, W) the smaller batch would have."""
        stride = 1
        while any(-(-a // stride) > b for a, b in zip(self.shape, maps.shape[2:], strict=True)):
            stride *= 2
        y, x = (torch.arange(cells, device=maps.device) * stride for cells in maps.shape[2:])
        return (y[:, None] < self.extent[1]) & (x < self.extent[0])

    def _group_norm(
        self,
        maps: Tensor,
        num_groups: int,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        eps: float = 1e-5,
    ) -> Tensor:
        """Normalise over the cells inside. The others are 0, which no running maximum picks."""
        inside = self._inside(maps)
        groups = maps.to(torch.promote_types(maps.dtype, torch.float32))
        groups = groups.unflatten(1, (num_groups, -1))
        count, axes = inside.sum() * groups.shape[2], (2, 3, 4)
        mean = torch.where(inside, groups, 0).sum(axes, keepdim=True) / count
        centred = torch.where(inside, groups - mean, 0)
        variance = centred.square().sum(axes, keepdim=True) / count
        output = (centred * (variance + eps).rsqrt()).flatten(1, 2)
        if weight is not None and bias is not None:
            output = output * weight[:, None, None] + bias[:, None, None]
        return torch.where(inside, output, 0).to(maps.dtype)
