"""The types that cross the head's parts. Everything is flat over levels, (x, y), in pixels."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class Grid(NamedTuple):
    """The N cells of a feature pyramid: finest level first, and row by row within a level."""

    sizes: list[tuple[int, int]]  # (height, width) of each level
    strides: Sequence[int]
    centres: Tensor  # (N, 2); cell (i, j) sits at (j, i) · stride, with no half-cell shift
    cell_strides: Tensor  # (N,)

    @classmethod
    def of(cls, maps: Sequence[Tensor], strides: Sequence[int]) -> "Grid":
        """Describe the cells of feature maps (B, C, H, W)."""
        sizes = [(level.shape[2], level.shape[3]) for level in maps]
        cells = []
        for size, stride in zip(sizes, strides, strict=True):
            axes = (torch.arange(length, device=maps[0].device) * stride for length in size)
            y, x = torch.meshgrid(*axes, indexing="ij")
            cells.append(torch.stack([x, y, torch.full_like(x, stride)], dim=-1).flatten(0, 1))
        table = torch.cat(cells).float()
        return cls(sizes, strides, table[:, :2], table[:, 2])

    @property
    def levels(self) -> list[slice]:
        """The cells of each level."""
        ends = [0]
        for height, width in self.sizes:
            ends.append(ends[-1] + height * width)
        return [slice(ends[i], ends[i + 1]) for i in range(len(self.sizes))]

    def within(self, pad_shape: Sequence[int]) -> tuple["Grid", Tensor]:
        """Give the cells of one image of a batch, as a grid and as indices into this grid."""
        sizes, parts = [], []
        for (height, width), stride, level in zip(
            self.sizes, self.strides, self.levels, strict=True
        ):
            lines = min(-(-pad_shape[0] // stride), height)
            columns = min(-(-pad_shape[1] // stride), width)
            index = torch.arange(level.start, level.stop, device=self.centres.device)
            sizes.append((lines, columns))
            parts.append(index.view(height, width).narrow(0, 0, lines).narrow(1, 0, columns))
        index = torch.cat([part.flatten() for part in parts])
        return Grid(sizes, self.strides, self.centres[index], self.cell_strides[index]), index


class Evidence(NamedTuple):
    """What v2's verification branch predicts. The two corners are top left and bottom right."""

    corner_logits: Tensor  # (B, N, 2)
    corner_offsets: Tensor  # (B, N, 2, 2), from the cell to the corner, in strides
    foreground_logits: Tensor  # (B, N, classes)


class FirstPass(NamedTuple):
    """Predictions for B images, with the refined points left to be computed where they matter."""

    grid: Grid
    logits: Tensor  # (B, N, classes)
    initial: Tensor  # (B, N, K, 2)
    refine: Callable[[Tensor], Tensor]  # M positions, each image · N + cell, to points (M, K, 2)
    evidence: Evidence | None


class PointSets(NamedTuple):
    """Predictions for B images at all N cells, each with K points."""

    logits: Tensor  # (B, N, classes), before the sigmoid
    initial: Tensor  # (B, N, K, 2)
    refined: Tensor  # (B, N, K, 2)


class Objects(NamedTuple):
    """The labels of one image."""

    boxes: Tensor  # (G, 4)
    labels: Tensor  # (G,)
    crowds: Tensor  # (C, 4), regions whose objects have no boxes of their own
    pad_shape: Sequence[int]  # the image's own (height, width) within the padded batch


class Candidates(NamedTuple):
    """The detections of one image, before or after suppression."""

    bboxes: Tensor  # (M, 4), clipped to the image
    scores: Tensor  # (M,)
    labels: Tensor  # (M,)
    points: Tensor  # (M, K, 2), not clipped
    initial_points: Tensor  # (M, K, 2)
    cells: Tensor  # (M, 2), the cell that made each detection
