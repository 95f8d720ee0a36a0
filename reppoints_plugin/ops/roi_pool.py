"""Deformable RoI pooling (Dai et al., 2017): RoI Align with each bin moved by its own offset."""

import torch
from mmcv.ops import DeformRoIPoolPack as MMCVDeformRoIPoolPack
from torch import Tensor
from torch.nn import functional as F

from .sampling import bilinear_taps, to_rows


def deform_roi_pool(
    maps: Tensor,
    rois: Tensor,
    offset: Tensor | None,
    output_size: tuple[int, int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    gamma: float = 0.1,
) -> Tensor:
    """Pool `rois` (R, 5: image, x1, y1, x2, y2) from `maps` (B, C, H, W) into (R, C, h, w).

    `offset` (R, 2, h, w), x first, moves each bin by `gamma · offset` RoI widths and heights.
    A bin averages `sampling_ratio²` samples; with 0, about one for each cell that it covers.
    """
    _, channels, height, width = maps.shape
    lines, columns = output_size
    if len(rois) == 0:
        return maps[:0, :, :1, :1].expand(0, channels, lines, columns)
    rows = to_rows([maps]).flatten(0, 1).to(rois.dtype)
    start = rois[:, 1:3] * spatial_scale - 0.5
    extent = (rois[:, 3:5] - rois[:, 1:3]) * spatial_scale

    def axis(k: int, bins: Tensor, count: int, size: int) -> tuple[Tensor, Tensor]:
        """The positions and weights (R, h, w, S) of each bin's samples along one axis."""
        first, length = start[:, k, None, None, None], extent[:, k, None, None, None]
        samples = (length / count).ceil().clamp(min=1)
        if sampling_ratio > 0:
            samples = torch.full_like(length, sampling_ratio)
        step = torch.arange(sampling_ratio or int(samples.max()), device=rois.device)
        position = first + (bins[..., None] + (step + 0.5) / samples) * length / count
        if offset is not None:
            position = position + gamma * length * offset[:, k, ..., None]
        # As in RoI Align, a sample within one cell of the map reads its edge.
        counted = (step < samples) & (position >= -1) & (position <= size)
        return position.clamp(0, size - 1), counted / samples

    line, column = torch.meshgrid(
        *(torch.arange(count, device=rois.device) for count in output_size), indexing="ij"
    )
    (x, across), (y, down) = axis(0, column, columns, width), axis(1, line, lines, height)
    x, y = torch.broadcast_tensors(x[..., None, :], y[..., None])
    first_row = rois[:, 0].long().view(-1, 1, 1, 1) * height * width
    taps = bilinear_taps(x.flatten(-2), y.flatten(-2), height, width, first_row)
    share = (across[..., None, :] * down[..., None]).view(len(taps.neighbours), -1, 1)
    weights = (taps.weight * share).flatten(1)
    pooled = F.embedding_bag(
        taps.neighbours.flatten(1), rows, mode="sum", per_sample_weights=weights
    )
    return pooled.view(-1, lines, columns, channels).permute(0, 3, 1, 2).to(maps.dtype)


class DeformRoIPoolPack(MMCVDeformRoIPoolPack):
    """mmcv's layer, with the same parameters and keys, on an operator that runs anywhere."""

    def forward(self, input: Tensor, rois: Tensor) -> Tensor:
        """Pool once to predict the offsets, then again with them."""
        settings = (self.output_size, self.spatial_scale, self.sampling_ratio, self.gamma)
        plain = deform_roi_pool(input, rois, None, *settings)
        offset = self.offset_fc(plain.flatten(1)).unflatten(1, (2, *self.output_size))
        return deform_roi_pool(input, rois, offset, *settings)
