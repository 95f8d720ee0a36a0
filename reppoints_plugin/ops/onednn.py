"""Ways around two faults of oneDNN, which computes torch's convolutions on a CPU."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def corrupts_channels_last(layer: nn.Module) -> bool:
    """Whether this is a strided 1x1 convolution of under 16 channels.

    On channels-last maps, the backward pass of such a layer corrupts memory.
    """
    if not isinstance(layer, nn.Conv2d):
        return False
    return layer.kernel_size == (1, 1) != layer.stride and layer.in_channels < 16


def subsample_before_narrow_convolutions(model: nn.Module) -> None:
    """Turn such layers into a slice and a convolution without a stride, which compute the same."""
    for layer in filter(corrupts_channels_last, model.modules()):
        if (layer.stride, layer.padding) == ((2, 2), (0, 0)):
            layer.stride = (1, 1)  # type: ignore[assignment]
            layer.register_forward_pre_hook(_every_second_cell)


def _every_second_cell(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0][..., ::2, ::2]


def widen_single_columns(model: nn.Module) -> None:
    """In bf16, a strided convolution gets a wrong gradient, often NaN, from a map one cell wide.

    So such a map gets a second column of zeros, which the layer would have read as padding anyway.
    """
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d) and layer.stride[1] > 1 and layer.padding_mode == "zeros":
            reach = layer.dilation[1] * (layer.kernel_size[1] - 1)
            if reach and reach == 2 * int(layer.padding[1]):  # the output stays one cell wide
                layer.register_forward_pre_hook(_two_columns)


def _two_columns(_: nn.Module, inputs: tuple[Tensor]) -> Tensor | None:
    maps = inputs[0]
    return F.pad(maps, (0, 1)) if maps.shape[-1] == 1 and torch.is_autocast_enabled("cpu") else None
