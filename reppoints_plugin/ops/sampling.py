"""Bilinear sampling of feature maps that are laid out as one table of rows."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .devices import autocast, autocast_dtype
from .kernels import PLAIN, Kernels, kernels_for

# Gathered values in one block: a few megabytes, which stay in a CPU's cache between the gather
# and the matrix product. A GPU prefers few large kernels.
_CPU_BLOCK = 1024 * 9 * 256
_GPU_BLOCK = 64 * _CPU_BLOCK


class Taps(NamedTuple):
    """Where M outputs read: K samples each, blended from four rows of the table."""

    neighbours: Tensor  # (M, K, 4), row numbers
    weight: Tensor  # (M, K, 4), zero for neighbours outside the map


def to_rows(maps: Sequence[Tensor]) -> Tensor:
    """Lay maps (B, C, H, W) out as (B, N, C): level by level, and row by row within each."""
    return torch.cat([level.permute(0, 2, 3, 1).flatten(1, 2) for level in maps], dim=1)


def bilinear_taps(
    x: Tensor,
    y: Tensor,
    height: Tensor | int,
    width: Tensor | int,
    first_row: Tensor | int,
    pitch: Tensor | None = None,
) -> Taps:
    """Find the neighbours of positions (..., K), in cells, on maps that are zero outside.

    The other arguments broadcast against the positions. They give the size of each position's
    map, the row of the table at which that map starts, and its rows to a line, if not its width.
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
    starts = [first_row + line * (width if pitch is None else pitch) for line in lines]
    index = torch.stack([start + column for start in starts for column in columns], dim=-1)
    weight = torch.stack([v * u for v in down for u in across], dim=-1)
    return Taps(index.flatten(0, -3), weight.flatten(0, -3))


def sample_and_project(rows: Tensor, taps: Taps, matrix: Tensor) -> Tensor:
    """Read K samples from `rows` (R, C) for each output, and multiply by `matrix` (K·C, O).

    Returns (M, O). Under autocast, positions and sums stay in full precision.
    """
    if torch.onnx.is_in_onnx_export():
        return _with_standard_operators(rows, taps, matrix)
    matrix = matrix.to(autocast_dtype(rows.device) or matrix.dtype)
    rows = rows.to(matrix.dtype if rows.is_cuda else taps.weight.dtype)
    return _project(rows, *taps, matrix)


def _with_standard_operators(rows: Tensor, taps: Taps, matrix: Tensor) -> Tensor:
    """The same result from gathers and products alone: `embedding_bag` exports as a slow loop."""
    neighbours = zip(taps.neighbours.unbind(2), taps.weight.unbind(2), strict=True)
    parts = [rows[index] * weight[..., None] for index, weight in neighbours]
    return sum(parts[1:], parts[0]).flatten(1) @ matrix


def _blocks(outputs: int, matrix: Tensor) -> Iterator[slice]:
    size = max((_CPU_BLOCK if matrix.is_cpu else _GPU_BLOCK) // len(matrix), 1)
    return (slice(start, start + size) for start in range(0, outputs, size))


def _prepare(rows: Tensor, weight: Tensor) -> tuple[Kernels, Tensor, Tensor]:
    """The kernels for these rows, and the rows and weights as they need them."""
    kernels = kernels_for(rows.device, rows.dtype, rows.shape[1])
    # Detached, `embedding_bag` skips the bookkeeping for its own backward pass.
    rows = rows.detach().to(weight.dtype if kernels is PLAIN else rows.dtype).contiguous()
    return kernels, rows, weight.detach()


# As custom operators, both passes are one node of a compiled graph, and run on the meta device.
@torch.library.custom_op("reppoints::project", mutates_args=())
def _project(rows: Tensor, index: Tensor, weight: Tensor, matrix: Tensor) -> Tensor:
    kernels, table, weight = _prepare(rows, weight)
    output = matrix.new_empty(len(index), matrix.shape[1])
    with autocast(rows.device, enabled=False):
        for block in _blocks(len(index), matrix):
            columns = kernels.gather(table, index[block], weight[block])
            torch.mm(columns.to(matrix.dtype), matrix.detach(), out=output[block])
    return output


@torch.library.custom_op("reppoints::project_backward", mutates_args=())
def _project_backward(
    rows: Tensor,
    index: Tensor,
    weight: Tensor,
    matrix: Tensor,
    gradient: Tensor,
    wanted: list[bool],
) -> tuple[Tensor, Tensor, Tensor]:
    """Gathers again, as keeping the columns would take K times the size of the map."""
    kernels, table, weight = _prepare(rows, weight)
    by_rows, by_weight, by_matrix = (weight.new_zeros(t.shape) for t in (rows, weight, matrix))
    wants_rows, _, wants_weight, wants_matrix = wanted
    with autocast(rows.device, enabled=False):
        for block in _blocks(len(index), matrix):
            taps = table, index[block], weight[block]
            if wants_matrix:
                by_matrix += kernels.gather(*taps).to(matrix.dtype).T @ gradient[block]
            if wants_rows or wants_weight:
                by_weight[block] = kernels.scatter(*taps, gradient[block] @ matrix.T, by_rows)
    return by_rows.to(rows.dtype), by_weight, by_matrix.to(matrix.dtype)


@_project.register_fake
def _output_shape(rows: Tensor, index: Tensor, weight: Tensor, matrix: Tensor) -> Tensor:
    return matrix.new_empty(index.shape[0], matrix.shape[1])


@_project_backward.register_fake
def _gradient_shapes(rows: Tensor, index: Tensor, weight: Tensor, matrix: Tensor, *_: Any) -> tuple:
    return tuple(tensor.new_empty(tensor.shape) for tensor in (rows, weight, matrix))


def _gradients(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, Tensor, Tensor]:
    wanted = list(ctx.needs_input_grad)
    by_rows, by_weight, by_matrix = _project_backward(*ctx.saved_tensors, gradient, wanted)
    return by_rows, None, by_weight, by_matrix


_project.register_autograd(
    _gradients, setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs)
)
