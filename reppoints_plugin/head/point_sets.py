"""The types that cross the head's parts. Everything is flat over levels, (x, y), in pixels."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class Grid(NamedTuple):
    """The N cells of a feature pyramid: finest level first, and row by row within a level."""

    shapes: list[tuple[int, int]]  # (height, width) of each level's map
    strides: Sequence[int]
    centres: Tensor  # (N, 2); cell (i, j) sits at (j, i) · stride, with no half-cell shift
    cell_strides: Tensor  # (N,)
    # For each cell, of the level that it is on:
    level_starts: Tensor  # (N,), the first cell
    level_widths: Tensor  # (N,), the cells in a row of the map
    level_sizes: Tensor  # (N, 2), the columns and rows that the batch fills

    @classmethod
    def of(
        cls, maps: Sequence[Tensor], strides: Sequence[int], extent: Tensor | None = None
    ) -> "Grid":
        """Describe feature maps (B, C, H, W), of which the batch fills `extent` pixels, or all."""
        shapes = [(level.shape[2], level.shape[3]) for level in maps]
        parts, start = [], 0
        for (height, width), stride in zip(shapes, strides, strict=True):
            axes = [torch.arange(length, device=maps[0].device) for length in (height, width)]
            y, x = torch.meshgrid(axes, indexing="ij")
            # Added, not filled: an ONNX trace would freeze the value of a fill.
            facts = [torch.zeros_like(x) + fact for fact in (stride, start, width, height)]
            parts.append(torch.stack([x, y, *facts], dim=-1).flatten(0, 1))
            start = start + height * width
        table = torch.cat(parts)
        stride_of, sizes = table[:, 2:3].float(), table[:, 4:]
        if extent is not None:
            sizes = sizes.minimum((extent / stride_of).ceil().long())
        centres = table[:, :2] * stride_of
        return cls(shapes, strides, centres, stride_of[:, 0], table[:, 3], table[:, 4], sizes)

    @property
    def levels(self) -> list[slice]:
        """The cells of each level."""
        ends = [0]
        for height, width in self.shapes:
            ends.append(ends[-1] + height * width)
        return [slice(ends[i], ends[i + 1]) for i in range(len(self.shapes))]

    def to_pixels(self, offsets: Tensor, cells: Tensor) -> Tensor:
        """Place offsets (..., K, 2), which are in strides, around their cells (...)."""
        return (
            self.centres[cells][..., None, :] + self.cell_strides[cells][..., None, None] * offsets
        )

    def within(self, sizes: Tensor) -> Tensor:
        """Which cells (B, N) belong to images of these (width, height) sizes (B, 2)."""
        x, y = self.centres.unbind(dim=1)
        return (x < sizes[:, :1]) & (y < sizes[:, 1:])


class Evidence(NamedTuple):
    """What v2's verification branch predicts. The two corners are top left and bottom right."""

    corner_logits: Tensor  # (B, N, 2)
    corner_offsets: Tensor  # (B, N, 2, 2), from the cell to the corner, in strides
    foreground_logits: Tensor  # (B, N, classes)


class FirstPass(NamedTuple):
    """Predictions for B images at all N cells, and what refining a cell's points takes."""

    grid: Grid
    logits: Tensor  # (B, N, classes)
    initial: Tensor  # (B, N, K, 2)
    offsets: Tensor  # (B, N, K, 2): the initial points from their cell, in strides
    refine_maps: Sequence[Tensor]  # (B, C, H, W) for each level
    evidence: Evidence | None

    def of_image(self, image: int) -> "FirstPass":
        """The same for one image, as a batch of one."""

        def own(values: Sequence[Tensor]) -> list[Tensor]:
            return [value[image : image + 1] for value in values]

        logits, initial, offsets = own([self.logits, self.initial, self.offsets])
        evidence = None if self.evidence is None else Evidence(*own(self.evidence))
        return FirstPass(self.grid, logits, initial, offsets, own(self.refine_maps), evidence)


class PointSets(NamedTuple):
    """Predictions for B images at all N cells, each with K points."""

    logits: Tensor  # (B, N, classes), before the sigmoid
    initial: Tensor  # (B, N, K, 2)
    refined: Tensor  # (B, N, K, 2)


class Candidates(NamedTuple):
    """M detections of one image, or with a leading axis, of each image of a batch."""

    bboxes: Tensor  # (M, 4), clipped to the image
    scores: Tensor  # (M,)
    labels: Tensor  # (M,)
    points: Tensor  # (M, K, 2), not clipped
    initial_points: Tensor  # (M, K, 2)
    cells: Tensor  # (M, 2), the cell that made each detection

    def at(self, index: Tensor | int) -> "Candidates":
        """Index every field along its first axis."""
        return Candidates(*(field[index] for field in self))
