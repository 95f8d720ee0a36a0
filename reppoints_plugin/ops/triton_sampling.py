"""The gather and the scatter of `kernels`, written in Triton. Importing this needs Triton."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

_BLOCK = 2048  # values that one program handles


@triton.jit
def gather_kernel(
    rows: tl.tensor,
    index: tl.tensor,
    weight: tl.tensor,
    output: tl.tensor,
    count: tl.tensor,
    CHANNELS: tl.constexpr,
    WIDTH: tl.constexpr,
    HEIGHT: tl.constexpr,
) -> None:
    """Each program blends HEIGHT of the `count` samples. WIDTH is CHANNELS as a power of two."""
    sample = tl.program_id(0).to(tl.int64) * HEIGHT + tl.arange(0, HEIGHT)
    channel = tl.arange(0, WIDTH)[None, :]
    live = sample < count
    mask = live[:, None] & (channel < CHANNELS)
    total = tl.zeros((HEIGHT, WIDTH), tl.float32)
    for corner in tl.static_range(4):
        row = tl.load(index + 4 * sample + corner, live, 0)
        share = tl.load(weight + 4 * sample + corner, live, 0.0)
        values = tl.load(rows + row[:, None] * CHANNELS + channel, mask, 0.0)
        total += share[:, None] * values.to(tl.float32)
    tl.store(output + sample[:, None] * CHANNELS + channel, total, mask)


@triton.jit
def scatter_kernel(
    rows: tl.tensor,
    index: tl.tensor,
    weight: tl.tensor,
    by_samples: tl.tensor,
    by_rows: tl.tensor,
    by_weight: tl.tensor,
    count: tl.tensor,
    CHANNELS: tl.constexpr,
    WIDTH: tl.constexpr,
    HEIGHT: tl.constexpr,
) -> None:
    """Add each sample's gradient to its four rows, and write that of its four weights."""
    sample = tl.program_id(0).to(tl.int64) * HEIGHT + tl.arange(0, HEIGHT)
    channel = tl.arange(0, WIDTH)[None, :]
    live = sample < count
    mask = live[:, None] & (channel < CHANNELS)
    gradient = tl.load(by_samples + sample[:, None] * CHANNELS + channel, mask, 0.0).to(tl.float32)
    for corner in tl.static_range(4):
        row = tl.load(index + 4 * sample + corner, live, 0)
        share = tl.load(weight + 4 * sample + corner, live, 0.0)
        place = row[:, None] * CHANNELS + channel
        values = tl.load(rows + place, mask, 0.0).to(tl.float32)
        tl.store(by_weight + 4 * sample + corner, tl.sum(gradient * values, axis=1), live)
        # Most cells that were refined under a mask have no gradient, and need no atomic add.
        change = gradient * share[:, None]
        tl.atomic_add(by_rows + place, change, mask & (change != 0), sem="relaxed")


def gather(rows: Tensor, index: Tensor, weight: Tensor) -> Tensor:
    """Blend the samples of m outputs into columns (m, K·C)."""
    columns = rows.new_empty(index.shape[0], index.shape[1] * rows.shape[1])
    _launch(gather_kernel, rows, index, weight, columns)
    return columns


def scatter(
    rows: Tensor, index: Tensor, weight: Tensor, by_columns: Tensor, by_rows: Tensor
) -> Tensor:
    """Add the rows' gradient to `by_rows`, and give the weights'."""
    by_weight = weight.new_empty(weight.shape)
    _launch(scatter_kernel, rows, index, weight, by_columns, by_rows, by_weight)
    return by_weight


def _launch(kernel: Any, rows: Tensor, index: Tensor, *others: Tensor) -> None:
    count, channels = index.numel() // 4, rows.shape[1]
    width = triton.next_power_of_2(channels)
    height = max(_BLOCK // width, 1)
    tensors = [tensor.contiguous() for tensor in (rows, index, *others)]
    with torch.cuda.device_of(rows):  # Triton launches on the current device
        kernel[(triton.cdiv(count, height),)](*tensors, count, channels, width, height)
