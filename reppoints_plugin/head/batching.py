"""Choosing and grouping entries of a whole batch, without reading a value on the host.

A step has one form. Only `select` differs by device: a CPU loses nothing by counting, so it takes
exactly the entries that matter, while a GPU or a compiled graph takes a fixed number under a mask.
"""

from typing import Any

import torch
from torch import Tensor

# Object-cell pairs of one image in one block. This bounds memory, and keeps a CPU in its cache.
_CPU_PAIRS, _GPU_PAIRS = 2**18, 2**22
_COMPILED_OBJECTS = 128


def may_count(values: Tensor) -> bool:
    """Whether a shape or a branch may depend on these values."""
    return values.is_cpu and not torch.compiler.is_compiling()


def select(mask: Tensor, bound: int | None = None) -> Tensor:
    """Give indices (..., M) along the last axis that hold every true entry, and maybe others.

    `bound` is the most true entries that a row can have, if that is known from shapes alone.
    """
    length = mask.shape[-1]
    positions = torch.arange(length, device=mask.device)
    count: Any
    if may_count(mask):
        count = mask.sum(dim=-1).max().clamp(min=1)  # a tensor, so that ONNX keeps it variable
    elif bound is not None and bound < length:
        count = bound
    else:
        return positions.expand_as(mask)
    # The keys are distinct, so the true entries come first and in order.
    return torch.where(mask, positions, positions + length).topk(count, largest=False).indices


def take(values: Tensor, inds: Tensor) -> Tensor:
    """Index each image's own values (B, N, ...) with its indices (B, ...)."""
    images = torch.arange(inds.shape[0], device=inds.device)
    return values[images.view(-1, *[1] * (inds.dim() - 1)), inds]


def group_argmax(groups: Tensor, scores: Tensor, count: int) -> Tensor:
    """Give each of `count` groups (B, count) its best of the entries (B, M), or -1 if it has none.

    Of equal scores the earliest wins. An entry that scores minus infinity does not take part.
    """
    images, entries = scores.shape
    best = scores.new_full((images, count), -torch.inf).scatter_reduce(1, groups, scores, "amax")
    wins = (scores == best.gather(1, groups)) & (scores > -torch.inf)
    winners = torch.where(wins, torch.arange(entries, device=scores.device), entries)
    first = winners.new_full((images, count), entries).scatter_reduce(1, groups, winners, "amin")
    return torch.where(first < entries, first, -1)


def blocks(boxes: Tensor, cells: int) -> list[slice]:
    """Divide the objects of boxes (B, G, 4) into runs that can each meet all cells at once."""
    if torch.compiler.is_compiling():  # or a graph would serve one number of cells only
        size = _COMPILED_OBJECTS
    else:
        size = max((_CPU_PAIRS if boxes.is_cpu else _GPU_PAIRS) // cells, 1)
    return [slice(start, start + size) for start in range(0, boxes.shape[1], size)]
