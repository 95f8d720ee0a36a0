"""The layers that predict corners and foreground, and fuse them into the head's features."""

from collections.abc import Sequence

import torch
from mmcv.cnn import ConvModule
from mmengine.model import bias_init_with_prob, normal_init
from torch import Tensor, nn

from ...ops.sampling import to_rows
from ..point_sets import Evidence

EVIDENCE_CHANNELS = 6  # a score and an (x, y) offset for each of two corners
_GROUP_NORM = dict(type="GN", num_groups=32)


def running_maximum(maps: Tensor, dim: int, backwards: bool) -> Tensor:
    """The maximum over each cell and all before it along `dim`, or all after it."""
    if backwards:
        return running_maximum(maps.flip(dim), dim, False).flip(dim)
    if not torch.onnx.is_in_onnx_export():
        return maps.cummax(dim).values
    # ONNX has no running maximum. Ten doublings of the window reach across 1,024 cells.
    index = torch.arange(maps.shape[dim], device=maps.device)
    for doubling in range(10):
        maps = maps.maximum(maps.index_select(dim, (index - 2**doubling).clamp(min=0)))
    return maps


class CornerBlock(nn.Module):
    """Corner pooling (Law and Deng, 2018), then a score and an offset for one kind of corner."""

    def __init__(self, channels: int, top_left: bool, norm_cfg: dict) -> None:
        super().__init__()
        self.top_left = top_left
        narrow = max(channels // 4, 2 * norm_cfg.get("num_groups", 1))  # a group needs two values
        self.vertical = ConvModule(channels, narrow, 3, padding=1, norm_cfg=norm_cfg)
        self.horizontal = ConvModule(channels, narrow, 3, padding=1, norm_cfg=norm_cfg)
        self.widen = ConvModule(narrow, channels, 3, padding=1, norm_cfg=norm_cfg, act_cfg=None)
        self.shortcut = ConvModule(channels, channels, 1, norm_cfg=norm_cfg, act_cfg=None)
        self.mix = ConvModule(channels, channels, 1, norm_cfg=norm_cfg)
        self.score = nn.Conv2d(channels, 1, 3, padding=1)
        self.offset = nn.Conv2d(channels, 2, 3, padding=1)

    def reset_parameters(self) -> None:
        """Initialise as published."""
        for block in (self.vertical, self.horizontal, self.mix):
            block.init_weights()
        for block in (self.widen, self.shortcut):
            block.conv.reset_parameters()
        normal_init(self.score, std=0.01, bias=bias_init_with_prob(0.01))
        normal_init(self.offset, std=0.01)

    def forward(self, maps: Tensor) -> tuple[Tensor, Tensor]:
        """Give the logits (B, 1, H, W) and the offsets (B, 2, H, W)."""
        # An object lies below and to the right of its top left corner.
        pooled = running_maximum(self.vertical(maps), 2, self.top_left)
        pooled = pooled + running_maximum(self.horizontal(maps), 3, self.top_left)
        hidden = self.mix((self.widen(pooled) + self.shortcut(maps)).relu())
        return self.score(hidden), self.offset(hidden)


class Verification(nn.Module):
    """Reads the regression tower, and hands what it finds to all three of the head's branches."""

    def __init__(self, channels: int, num_classes: int, norm_cfg: dict | None) -> None:
        super().__init__()
        norm_cfg = norm_cfg or _GROUP_NORM
        self.shared = ConvModule(channels, channels, 3, padding=1, norm_cfg=norm_cfg)
        self.foreground = nn.Conv2d(channels, num_classes, 1)
        self.embedding = ConvModule(channels, channels, 1, norm_cfg=norm_cfg)
        self.top_left = CornerBlock(channels, True, norm_cfg)
        self.bottom_right = CornerBlock(channels, False, norm_cfg)

    def init_weights(self) -> None:
        """Initialise as published. mmengine calls this after the head's blanket rule."""
        normal_init(self.shared.conv, std=0.01)
        normal_init(self.foreground, std=0.01, bias=bias_init_with_prob(0.01))
        self.embedding.init_weights()
        self.top_left.reset_parameters()
        self.bottom_right.reset_parameters()

    def forward(
        self, class_maps: Sequence[Tensor], box_maps: Sequence[Tensor]
    ) -> tuple[list[Tensor], list[Tensor], list[Tensor], Evidence]:
        """Give the inputs of the class, initial and refine branches, and the evidence itself."""
        for_class, for_init, for_refine, corners, foreground = [], [], [], [], []
        for class_map, box_map in zip(class_maps, box_maps, strict=True):
            shared = self.shared(box_map)
            embedded = self.embedding(shared)
            fused = shared + embedded
            scores, offsets = zip(self.top_left(fused), self.bottom_right(fused), strict=True)
            corners.append(torch.cat([*scores, *offsets], dim=1))
            foreground.append(self.foreground(shared))
            for_init.append(box_map + embedded)
            for_class.append(torch.cat([class_map + embedded, corners[-1]], dim=1))
            for_refine.append(torch.cat([for_init[-1], corners[-1]], dim=1))
        rows = to_rows(corners).float()
        offset_rows = rows[..., 2:].reshape(rows.shape[0], -1, 2, 2)
        evidence = Evidence(rows[..., :2], offset_rows, to_rows(foreground).float())
        return for_class, for_init, for_refine, evidence
