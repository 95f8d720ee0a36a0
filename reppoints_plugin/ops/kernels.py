"""The two kernels of bilinear sampling in plain operators, and the choice of Triton's instead."""

import logging
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import torch
from mmengine.logging import print_log
from torch import Tensor
from torch.nn import functional as F


class Kernels(NamedTuple):
    """A gather and its backward pass, with the arguments of the functions below."""

    gather: Callable[[Tensor, Tensor, Tensor], Tensor]
    scatter: Callable[[Tensor, Tensor, Tensor, Tensor, Tensor], Tensor]


def _gather(rows: Tensor, index: Tensor, weight: Tensor) -> Tensor:
    """Blend rows (R, C) into columns (m, K·C): four for each of the (m, K, 4) samples."""
    samples = F.embedding_bag(
        index.reshape(-1, 4), rows, mode="sum", per_sample_weights=weight.reshape(-1, 4)
    )
    return samples.view(len(index), -1)


def _scatter(
    rows: Tensor, index: Tensor, weight: Tensor, by_columns: Tensor, by_rows: Tensor
) -> Tensor:
    """Add the rows' gradient to `by_rows`, and give the weights'."""
    by_samples = by_columns.view(-1, rows.shape[1]).to(rows.dtype)
    # Sorting by row turns the scatter into another gather, which beats adding tap by tap.
    row_of_tap, order = index.flatten().int().sort(stable=True)
    touched, counts = row_of_tap.unique_consecutive(return_counts=True)
    sums = F.embedding_bag(
        order // 4,
        by_samples,
        offsets=counts.cumsum(0) - counts,
        mode="sum",
        per_sample_weights=weight.flatten()[order],
    )
    by_rows.index_add_(0, touched.long(), sums)
    # The dot product of each tap's row with its sample's gradient, with no copy of the rows.
    taps = torch.arange(index.numel(), device=index.device)
    products = torch.ops.aten._embedding_bag_per_sample_weights_backward(
        by_samples, rows, index.flatten(), taps[::4].contiguous(), taps // 4, 0
    )
    return products.view_as(index)


PLAIN = Kernels(_gather, _scatter)


def kernels_for(device: torch.device, dtype: torch.dtype, channels: int) -> Kernels:
    """The fastest kernels that are right for rows of this type and width."""
    suits = device.type == "cuda" and dtype != torch.float64
    return checked_triton(device, dtype, channels) if suits else PLAIN


@cache
def checked_triton(device: torch.device, dtype: torch.dtype, channels: int) -> Kernels:
    """Triton's kernels if they repeat the plain ones on this device, else the plain ones."""
    try:
        from . import triton_sampling

        kernels = Kernels(triton_sampling.gather, triton_sampling.scatter)
        error = disagreement(kernels, device, dtype, channels)
        if error <= 8 * torch.finfo(dtype).eps:
            return kernels
        cause = f"is off by {error:.1e}"
    except Exception as failure:  # no Triton, no C compiler, or too old a GPU: each fails its way
        cause = f"does not run ({type(failure).__name__})"
    message = f"The Triton sampling kernel {cause}, so the slower plain one is used."
    print_log(message, logger="current", level=logging.WARNING)
    return PLAIN


def disagreement(
    kernels: Kernels, device: torch.device, dtype: torch.dtype, channels: int
) -> float:
    """The largest relative error, in values and gradients, against the plain kernels in float64."""
    generator = torch.Generator().manual_seed(0)  # leaves the run's own random numbers alone
    rows = torch.randn(20, channels, generator=generator).to(dtype)
    index = torch.randint(20, (13, 9, 4), generator=generator)
    weight = torch.rand(13, 9, 4, generator=generator)
    by_columns = torch.randn(13, 9 * channels, generator=generator).to(dtype)
    by_columns[3] = 0

    def run(own: Kernels, rows: Tensor, index: Tensor, weight: Tensor, by: Tensor) -> list[Tensor]:
        by_rows = weight.new_zeros(rows.shape)
        by_weight = own.scatter(rows, index, weight, by, by_rows)
        return [part.cpu() for part in (own.gather(rows, index, weight), by_rows, by_weight)]

    expected = run(PLAIN, rows.double(), index, weight.double(), by_columns.double())
    found = run(kernels, *(tensor.to(device) for tensor in (rows, index, weight, by_columns)))
    errors = [(a - b).norm() / b.norm() for a, b in zip(found, expected, strict=True)]
    return float(torch.stack(errors).max())
