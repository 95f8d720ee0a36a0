"""Bilinear sampling of feature maps that are laid out as one table of rows."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

# Gathered values in one block: a few megabytes, which stay in a CPU's cache between the gather
# and the matrix product. A GPU prefers few large kernels.
_CPU_BLOCK = 1024 * 9 * 256
_GPU_BLOCK = 32 * _CPU_BLOCK


class Taps(NamedTuple):
    """Where M outputs read: K samples each, blended from four rows of the table."""

    neighbours: Tensor  # (M, K, 4), row numbers
    weight: Tensor  # (M, K, 4), zero for neighbours outside the map

    def select(self, outputs: Tensor) -> "Taps":
        """Keep the taps of the given outputs."""
        return Taps(self.neighbours[outputs], self.weight[outputs])


def to_rows(maps: Sequence[Tensor]) -> Tensor:
    """Lay maps (B, C, H, W) out as (B, N, C): level by level, and row by row within each."""
    return torch.cat([level.permute(0, 2, 3, 1).flatten(1, 2) for level in maps], dim=1)


def bilinear_taps(
    x: Tensor, y: Tensor, height: Tensor | int, width: Tensor | int, first_row: Tensor | int
) -> Taps:
    """Find the neighbours of positions (..., K), in cells, on maps that are zero outside.

    The other arguments broadcast against the positions. They give the size of each position's
    map, and the row of the table at which that map starts.
    """

    def axis(position: Tensor, size: Tensor | int) -> tuple[list[Tensor], list[Tensor]]:
        low = position.detach().floor()
        fraction = position - low
        cells, weights = [], []
        for cell, weight in ((low, 1 - fraction), (low + 1, fraction)):
            # NaN is never inside, so it reads cell 0, and its weight makes the result NaN.
            inside = (cell >= 0) & (cell < size)
            cells.append(torch.where(inside, cell, 0).long())
            weights.append(weight * inside)
        return cells, weights

    (columns, across), (lines, down) = axis(x, width), axis(y, height)
    index = torch.stack([first_row + i * width + j for i in lines for j in columns], dim=-1)
    weight = torch.stack([v * u for v in down for u in across], dim=-1)
    return Taps(index.flatten(0, -3), weight.flatten(0, -3))


def sample_and_project(rows: Tensor, taps: Taps, matrix: Tensor) -> Tensor:
    """Read K samples from `rows` (R, C) for each output, and multiply by `matrix` (K·C, O).

    Returns (M, O). Under autocast, only the product runs in low precision.
    """
    if torch.onnx.is_in_onnx_export():
        return _with_standard_operators(rows, taps, matrix)
    device = rows.device.type
    if torch.is_autocast_enabled(device):
        matrix = matrix.to(torch.get_autocast_dtype(device))
    with torch.autocast(device, enabled=False):
        return _SampleAndProject.apply(rows.to(taps.weight.dtype), *taps, matrix)


def _with_standard_operators(rows: Tensor, taps: Taps, matrix: Tensor) -> Tensor:
    """The same result from gathers and products alone: `embedding_bag` exports as a slow loop."""
    per_sample = zip(
        taps.neighbours.unbind(1),
        taps.weight.unbind(1),
        matrix.unflatten(0, (int(taps.neighbours.shape[1]), -1)).unbind(0),
        strict=True,
    )
    parts = [(weight[:, None] @ rows[index])[:, 0] @ part for index, weight, part in per_sample]
    return sum(parts[1:], parts[0])


def _blocks(outputs: int, matrix: Tensor) -> Iterator[slice]:
    size = max((_CPU_BLOCK if matrix.is_cpu else _GPU_BLOCK) // len(matrix), 1)
    return (slice(start, start + size) for start in range(0, outputs, size))


def _gather(rows: Tensor, index: Tensor, weight: Tensor) -> Tensor:
    """Blend the samples of m outputs into columns (m, K·C)."""
    samples = F.embedding_bag(
        index.reshape(-1, 4), rows, mode="sum", per_sample_weights=weight.reshape(-1, 4)
    )
    return samples.view(len(index), -1)


def _scatter(total: Tensor, index: Tensor, weight: Tensor, samples: Tensor) -> None:
    """The transpose of `_gather`: add weighted samples (m·K, C) to the rows that they came from.

    Sorting by row turns this into another gather, which is faster than adding tap by tap.
    """
    row_of_tap, order = index.flatten().int().sort(stable=True)
    touched, counts = row_of_tap.unique_consecutive(return_counts=True)
    sums = F.embedding_bag(
        order >> 2,
        samples,
        offsets=counts.cumsum(0) - counts,
        mode="sum",
        per_sample_weights=weight.flatten()[order],
    )
    total.index_add_(0, touched.long(), sums)


def _weight_gradient(rows: Tensor, index: Tensor, samples: Tensor) -> Tensor:
    """The dot product of each tap's row with its sample's gradient, with no copy of the rows."""
    taps = torch.arange(index.numel(), device=index.device)
    products = torch.ops.aten._embedding_bag_per_sample_weights_backward(
        samples, rows, index.flatten(), taps[::4].contiguous(), taps >> 2, 0
    )
    return products.view_as(index)


class _SampleAndProject(torch.autograd.Function):
    """Keeps no gathered columns, which are K times the size of the map: backward gathers again."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, index: Tensor, weight: Tensor, matrix: Tensor) -> Tensor:
        # Detached, `embedding_bag` skips the bookkeeping for its own backward pass.
        rows, weight = rows.detach().contiguous(), weight.detach()
        ctx.save_for_backward(rows, index, weight, matrix)
        output = matrix.new_empty(len(index), matrix.shape[1])
        for block in _blocks(len(index), matrix):
            columns = _gather(rows, index[block], weight[block])
            torch.mm(columns.to(matrix.dtype), matrix, out=output[block])
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, Tensor, Tensor]:
        rows, index, weight, matrix = ctx.saved_tensors
        by_rows, by_weight = torch.zeros_like(rows), torch.empty_like(weight)
        by_matrix = rows.new_zeros(matrix.shape)
        wants_rows, _, wants_weight, wants_matrix = ctx.needs_input_grad
        for block in _blocks(len(index), matrix):
            if wants_matrix:
                columns = _gather(rows, index[block], weight[block])
                by_matrix += columns.to(matrix.dtype).T @ gradient[block]
            if wants_rows or wants_weight:
                samples = (gradient[block] @ matrix.T).view(-1, rows.shape[1]).to(rows.dtype)
                _scatter(by_rows, index[block], weight[block], samples)
                by_weight[block] = _weight_gradient(rows, index[block], samples)
        return by_rows, None, by_weight, by_matrix
