"""A faster backward pass for depthwise convolutions on a CPU.

oneDNN has no fast kernel for the weight gradient of a filter that is over three taps wide, nor, in
bf16, for the input gradient of a strided filter. Those two would take half of a MobileNet's step.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.grad import conv2d_weight

from .devices import autocast_dtype

_FAST_WIDTH = 3


class DepthwiseConv2d(nn.Conv2d):
    """The same layer, with the same parameters and results."""

    def forward(self, input: Tensor) -> Tensor:
        """Convolve each channel with its own filter."""
        if not (self.training and input.is_cpu) or torch.compiler.is_compiling():
            return super().forward(input)
        dtype = autocast_dtype(input.device) or input.dtype
        return _Depthwise.apply(input.to(dtype), self.weight.to(dtype), self.stride[0])


class _Depthwise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor, stride: int) -> Tensor:
        ctx.save_for_backward(maps, weight)
        ctx.stride = stride
        return F.conv2d(maps, weight, None, stride, weight.shape[3] // 2, groups=len(weight))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        (maps, weight), stride = ctx.saved_tensors, ctx.stride
        channels, _, side, _ = weight.shape
        spread = gradient
        if stride > 1:
            spread = torch.zeros_like(maps)
            spread[..., ::stride, ::stride] = gradient
        by_maps = F.conv2d(spread, weight.flip(2, 3), padding=side // 2, groups=channels)

        # The gradient of a few columns of the filter is that of a narrow filter on shifted maps.
        padded, strips = F.pad(maps, [side // 2] * 4), []
        for start in range(0, side, _FAST_WIDTH):
            width = min(_FAST_WIDTH, side - start)
            shifted = padded.narrow(3, start, maps.shape[3] + width - 1)
            shape = channels, 1, side, width
            strips.append(conv2d_weight(shifted, shape, gradient, stride, groups=channels))
        return by_maps, torch.cat(strips, dim=3), None


def speed_up_depthwise(model: nn.Module) -> None:
    """Switch the depthwise layers that have one of the slow gradients to ours."""
    for layer in model.modules():
        if type(layer) is not nn.Conv2d or layer.bias is not None:
            continue
        side, stride = layer.kernel_size[0], layer.stride[0]
        depthwise = layer.groups == layer.in_channels == layer.out_channels
        geometry = layer.kernel_size, layer.stride, layer.padding, layer.dilation
        usual = geometry == tuple((n, n) for n in (side, stride, side // 2, 1)) and side % 2
        if depthwise and usual and layer.padding_mode == "zeros" and (side > 3 or stride > 1):
            layer.__class__ = DepthwiseConv2d
