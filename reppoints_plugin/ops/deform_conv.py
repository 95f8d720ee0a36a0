"""Deformable convolution (Dai et al., 2017) as a bilinear gather and one matrix product."""

from typing import Any

import torch
from mmcv.ops import DeformConv2d as MMCVDeformConv2d
from mmcv.ops import DeformConv2dPack, ModulatedDeformConv2dPack
from torch import Tensor, nn

from ..errors import UserError
from .sampling import Taps, bilinear_taps, sample_and_project, to_rows

Pair = tuple[int, int]
BACKENDS = ("auto", "gather", "mmcv")


def kernel_matrix(weight: Tensor) -> Tensor:
    """Reshape a kernel (O, C, h, w) to (h·w·C, O), the order in which samples are gathered."""
    return weight.permute(2, 3, 1, 0).flatten(0, 2)


def deform_conv2d(
    maps: Tensor,
    offset: Tensor,
    weight: Tensor,
    stride: Pair = (1, 1),
    padding: Pair = (0, 0),
    dilation: Pair = (1, 1),
    mask: Tensor | None = None,
) -> Tensor:
    """Convolve `maps` (B, C, H, W) with each tap of `weight` moved by its (y, x) offset.

    `offset` is (B, 2·K·G, H', W') for K taps and G offset groups, and `mask`, if given, is
    (B, K·G, H', W'). The numbers of offset groups and weight groups follow from the shapes.
    """
    batch, channels, height, width = maps.shape
    kernel, size = weight.shape[2:], offset.shape[2:]
    offset = offset.to(torch.promote_types(offset.dtype, torch.float32))
    shifts = offset.permute(0, 2, 3, 1).unflatten(-1, (-1, *kernel, 2))  # (B, H', W', G, h, w, 2)

    def regular(axis: int) -> Tensor:
        starts = torch.arange(size[axis], device=maps.device) * stride[axis] - padding[axis]
        return starts[:, None] + torch.arange(kernel[axis], device=maps.device) * dilation[axis]

    y = (shifts[..., 0] + regular(0)[:, None, None, :, None]).flatten(-2)
    x = (shifts[..., 1] + regular(1)[:, None, None, :]).flatten(-2)
    first_row = torch.arange(batch, device=maps.device).view(-1, 1, 1, 1) * height * width
    masks = None if mask is None else mask.permute(0, 2, 3, 1).reshape(-1, *x.shape[-2:])
    rows = to_rows([maps]).flatten(0, 1)
    weight = _ungrouped(weight, int(channels) // int(weight.shape[1]))

    groups = int(shifts.shape[3])
    per_group = int(channels) // groups
    parts = []
    for group in range(groups):
        taps = bilinear_taps(x[..., group, :], y[..., group, :], height, width, first_row)
        if masks is not None:
            taps = taps._replace(weight=taps.weight * masks[:, group, :, None])
        own = slice(group * per_group, (group + 1) * per_group)
        parts.append(sample_and_project(rows[:, own], taps, kernel_matrix(weight[:, own])))
    return sum(parts[1:], parts[0]).view(batch, *size, -1).permute(0, 3, 1, 2)


def _ungrouped(weight: Tensor, groups: int) -> Tensor:
    """Spread a grouped kernel over a block diagonal, so that one product serves all groups."""
    if groups == 1:
        return weight
    diagonal = torch.eye(groups, dtype=weight.dtype, device=weight.device)
    blocks = weight.unflatten(0, (groups, -1))[:, :, None] * diagonal[:, None, :, None, None, None]
    return blocks.flatten(2, 3).flatten(0, 1)


def avoid_bf16_offsets(model: nn.Module) -> None:
    """mmcv's own layers compute in the type of their offsets, and its CUDA kernels lack bf16."""
    for layer in model.modules():
        if isinstance(layer, DeformConv2dPack | ModulatedDeformConv2dPack):
            layer.conv_offset.register_forward_hook(_widen_bf16)


def _widen_bf16(layer: nn.Module, inputs: Any, offset: Tensor) -> Tensor:
    return offset.float() if offset.is_cuda and offset.dtype == torch.bfloat16 else offset


class DeformConv2d(MMCVDeformConv2d):
    """mmcv's layer, with the same parameters and keys, and a choice of arithmetic.

    `backend` is 'auto' or 'gather' for ours, and 'mmcv' for mmcv's kernel.
    """

    def __init__(self, *args: Any, backend: str = "auto", **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if backend not in BACKENDS:
            raise UserError(f"backend={backend!r} is unknown. Use one of {', '.join(BACKENDS)}.")
        self.backend = backend

    def _apply(self, *args: Any, **kwargs: Any) -> "DeformConv2d":
        """Keep the kernel contiguous, as mmcv needs it, when the model goes channels last."""
        super()._apply(*args, **kwargs)
        self.weight.data = self.weight.data.contiguous()
        return self

    @property
    def gathers(self) -> bool:
        """Whether the layer now runs our arithmetic, which can also run at chosen cells only."""
        return self.backend != "mmcv" or torch.onnx.is_in_onnx_export()

    def forward(self, x: Tensor, offset: Tensor) -> Tensor:
        """Convolve the whole map."""
        if self.gathers:
            return deform_conv2d(x, offset, self.weight, self.stride, self.padding, self.dilation)
        # mmcv's kernel needs contiguous full-precision input, and crashes on NaN offsets.
        x, offset = (value.to(self.weight.dtype).contiguous() for value in (x, offset))
        # It also refuses a batch that its step does not divide.
        self.im2col_step = max(step for step in range(1, 33) if len(x) % step == 0)
        with torch.autocast(x.device.type, enabled=False):
            output = super().forward(x, offset.nan_to_num(0.0, 0.0, 0.0))
        return output.masked_fill(~offset.isfinite().all(dim=1, keepdim=True), torch.nan)

    def at(self, rows: Tensor, taps: Taps) -> Tensor:
        """Give the outputs (M, O) that read the table `rows` (R, C) at `taps`."""
        return sample_and_project(rows, taps, kernel_matrix(self.weight))
