"""Group norm for channels-last maps on a CPU.

PyTorch's kernel vectorises over one group's channels, of which a detector's head has 2 to 8. This
one works on all channels at once, and gives the same values.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable


class GroupNorm(nn.GroupNorm):
    """`nn.GroupNorm`, faster on channels-last input on a CPU."""

    def forward(self, input: Tensor) -> Tensor:
        """Normalise maps (B, C, H, W)."""
        # A tracer, a compiler or a function mode must see the standard operator.
        watched = torch.jit.is_tracing() or torch.compiler.is_compiling()
        watched = watched or torch.overrides.has_torch_function((input,))
        suits = not watched and input.is_cpu and self.affine and input.dim() == 4
        if not (suits and input.is_contiguous(memory_format=torch.channels_last)):
            return super().forward(input)
        return _GroupNorm.apply(input, self.weight, self.bias, self.num_groups, self.eps)


def speed_up_group_norm(model: nn.Module) -> None:
    """Switch the plain group norms of `model` to ours. Parameters and keys stay."""
    for module in model.modules():
        if type(module) is nn.GroupNorm:
            module.__class__ = GroupNorm


def _channel_sums(maps: Tensor) -> Tensor:
    return maps.sum(dim=(2, 3), keepdim=True)


def _group_mean(sums: Tensor, groups: int, cells: int) -> Tensor:
    """Turn each channel's sum (B, C, 1, 1) into its group's mean (B, C, 1, 1)."""
    grouped = sums.reshape(len(sums), groups, -1)
    return grouped.mean(dim=-1, keepdim=True).expand_as(grouped).reshape(sums.shape) / cells


class _GroupNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, maps: Tensor, weight: Tensor, bias: Tensor, groups: int, eps: float
    ) -> Tensor:
        cells, weight, bias = maps.shape[2:].numel(), weight[:, None, None], bias[:, None, None]
        centred = maps.to(weight.dtype)
        centred = centred - _group_mean(_channel_sums(centred), groups, cells)
        output = centred.square()
        inverse = (_group_mean(_channel_sums(output), groups, cells) + eps).rsqrt()
        ctx.save_for_backward(centred, inverse, weight)
        ctx.groups = groups
        return torch.addcmul(bias, centred, inverse * weight, out=output).to(maps.dtype)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None, None]:
        centred, inverse, weight = ctx.saved_tensors
        cells, gradient = centred.shape[2:].numel(), gradient.to(weight.dtype)
        by_maps = centred * gradient
        by_weight, by_bias = _channel_sums(by_maps) * inverse, _channel_sums(gradient)
        # The mean and the deviation depend on every value of the group.
        shift = -inverse * _group_mean(by_bias * weight, ctx.groups, cells)
        stretch = -inverse.square() * _group_mean(by_weight * weight, ctx.groups, cells)
        torch.addcmul(shift, centred, stretch, out=by_maps).addcmul_(gradient, inverse * weight)
        return by_maps, by_weight.sum(dim=0).flatten(), by_bias.sum(dim=0).flatten(), None, None
