"""The head's layers. They know nothing of targets, losses or suppression."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from mmcv.cnn import ConvModule
from mmengine.model import BaseModule
from torch import Tensor, nn
from torch.nn import functional as F

from ..errors import UserError
from ..ops.deform_conv import DeformConv2d
from ..ops.group_norm import speed_up_group_norm
from ..ops.sampling import Taps, bilinear_taps, to_rows
from .converters import scale_gradient
from .point_sets import FirstPass, Grid, PointSets
from .verification.layers import EVIDENCE_CHANNELS, Verification


class ResidualTower(nn.Sequential):
    """Each layer adds to its input, so the neck's features reach the outputs from the start."""

    def forward(self, maps: Tensor) -> Tensor:
        """Run the layers. One that changes the width has no shortcut."""
        for layer in self:
            same_width = layer.in_channels == layer.out_channels
            maps = maps + layer(maps) if same_width else layer(maps)
        return maps


class RepPointsNetwork(BaseModule):
    """Two towers, the initial points, and the two deformable layers that those points steer.

    Attribute names are mmdet's state-dict keys. Inside this module, points are offsets from their
    cell, in strides. They leave it in pixels.
    """

    def __init__(
        self,
        *,
        num_classes: int,
        num_logits: int,
        in_channels: int,
        feat_channels: int,
        point_feat_channels: int,
        stacked_convs: int,
        residual_towers: bool,
        num_points: int,
        gradient_mul: float,
        point_strides: Sequence[int],
        point_base_scale: float,
        use_grid_points: bool,
        center_init: bool,
        verification: bool,
        backend: str,
        conv_cfg: dict | None,
        norm_cfg: dict | None,
        init_cfg: Any,
    ) -> None:
        super().__init__(init_cfg)
        side = math.isqrt(max(num_points, 0))
        if side * side != num_points or side % 2 == 0:
            raise UserError(f"num_points={num_points} is not an odd square. Use 9, 25, 49, ...")
        self.num_classes = num_classes
        self.num_points = num_points
        self.gradient_mul = gradient_mul
        self.point_strides = tuple(point_strides)
        self.point_base_scale = point_base_scale
        self.use_grid_points = use_grid_points
        self.center_init = center_init

        def tower() -> nn.Sequential:
            inputs = [in_channels, *[feat_channels] * stacked_convs][:-1]
            options = dict(padding=1, conv_cfg=conv_cfg, norm_cfg=norm_cfg)
            layers = (ConvModule(n, feat_channels, 3, **options) for n in inputs)
            return ResidualTower(*layers) if residual_towers else nn.Sequential(*layers)

        def deformable() -> DeformConv2d:
            inputs = feat_channels + EVIDENCE_CHANNELS * verification
            return DeformConv2d(inputs, point_feat_channels, side, 1, side // 2, backend=backend)

        outputs = 4 if use_grid_points else 2 * num_points
        self.cls_convs, self.reg_convs = tower(), tower()
        self.reppoints_cls_conv = deformable()
        self.reppoints_cls_out = nn.Conv2d(point_feat_channels, num_logits, 1)
        self.reppoints_pts_init_conv = nn.Conv2d(feat_channels, point_feat_channels, 3, padding=1)
        self.reppoints_pts_init_out = nn.Conv2d(point_feat_channels, outputs, 1)
        self.reppoints_pts_refine_conv = deformable()
        self.reppoints_pts_refine_out = nn.Conv2d(point_feat_channels, outputs, 1)
        self.verification = (
            Verification(feat_channels, num_classes, norm_cfg) if verification else None
        )
        speed_up_group_norm(self)

        # The kernel's regular grid (K, 2), row by row, from -1 to 1.
        steps = (torch.arange(side) - side // 2) / max(side // 2, 1)
        self.lattice: Tensor
        self.register_buffer("lattice", torch.cartesian_prod(steps, steps).flip(-1), False)

    def init_weights(self) -> None:
        """Apply `init_cfg`, then the exceptions to its blanket rule."""
        super().init_weights()
        if any(rule["type"] == "Pretrained" for rule in _as_list(self.init_cfg)):
            return
        for name, parameter in self.named_parameters():
            if ".conv_offset." in name:  # deformable towers start as plain ones
                nn.init.zeros_(parameter)
        if self.verification is not None:
            for layer in (self.reppoints_cls_conv, self.reppoints_pts_refine_conv):
                nn.init.normal_(layer.weight, std=0.01)

    def forward(self, feats: Sequence[Tensor]) -> PointSets:
        """Predict at every cell, in training and in evaluation alike."""
        first = self.first_pass(feats)
        everywhere = torch.arange(first.logits.shape[:2].numel(), device=first.logits.device)
        return PointSets(
            first.logits, first.initial, first.refine(everywhere).view_as(first.initial)
        )

    def first_pass(self, feats: Sequence[Tensor]) -> FirstPass:
        """Predict the classes and the initial points at every cell."""
        if len(feats) != len(self.point_strides):
            raise UserError(
                f"point_strides is {list(self.point_strides)}, but the neck gives {len(feats)} "
                "feature maps. Give one stride for each map."
            )
        grid = Grid.of(feats, self.point_strides)
        if feats[0].is_cpu and type(self.cls_convs[0].conv) is nn.Conv2d:
            feats = [level.contiguous(memory_format=torch.channels_last) for level in feats]
        class_maps = [self.cls_convs(level) for level in feats]
        init_maps = refine_maps = [self.reg_convs(level) for level in feats]
        evidence = None
        if self.verification is not None:
            class_maps, init_maps, refine_maps, evidence = self.verification(class_maps, init_maps)

        hidden = to_rows([self.reppoints_pts_init_conv(level).relu_() for level in init_maps])
        initial = self._move(self._start(), _output(self.reppoints_pts_init_out, hidden))
        deform = self._steer(grid, scale_gradient(initial, self.gradient_mul))
        hidden = deform(self.reppoints_cls_conv, class_maps, None).relu()
        logits = _output(self.reppoints_cls_out, hidden)

        def refine(where: Tensor) -> Tensor:
            hidden = deform(self.reppoints_pts_refine_conv, refine_maps, where).relu()
            start = initial.detach().flatten(0, 1)[where]
            refined = self._move(start, _output(self.reppoints_pts_refine_out, hidden))
            cell = where % grid.centres.shape[0]
            return grid.centres[cell, None] + grid.cell_strides[cell, None, None] * refined

        points = grid.centres[:, None] + grid.cell_strides[:, None, None] * initial
        logits = logits.view(initial.shape[0], initial.shape[1], -1)
        return FirstPass(grid, logits, points, refine, evidence)

    def _start(self) -> Tensor:
        """The points (K, 2) that the initial stage moves."""
        spread = self.use_grid_points or not self.center_init
        return self.lattice * (self.point_base_scale / 2 * spread)

    def _move(self, points: Tensor, output: Tensor) -> Tensor:
        """Apply an output layer's values to points (..., K, 2)."""
        if not self.use_grid_points:
            # Checkpoints store each offset y first.
            return points + output.reshape(*output.shape[:-1], self.num_points, 2).flip(-1)
        # The box baseline: the points are an even grid on a box, which is shifted and resized.
        low, high = points[..., :1, :], points[..., -1:, :]
        size = (high - low).clamp(min=1e-6)
        centre = (low + high) / 2 + size * output[..., None, :2]
        return centre + self.lattice * size * output[..., None, 2:].exp() / 2

    def _steer(
        self, grid: Grid, offsets: Tensor
    ) -> Callable[[DeformConv2d, Sequence[Tensor], Tensor | None], Tensor]:
        """Give a function that runs a deformable layer with tap m at point m of `offsets`.

        Its result has one row for each of the chosen positions, or for all of them.
        """
        if self.reppoints_cls_conv.gathers:
            taps = _taps(grid, offsets)
            return lambda layer, maps, where: layer.at(
                to_rows(maps).flatten(0, 1), taps if where is None else taps.select(where)
            )

        # mmcv's kernel takes whole maps, and offsets from its regular grid, y first.
        shifts = (offsets - self.lattice * self.reppoints_cls_conv.padding[0]).flip(-1).flatten(2)
        shift_maps = [
            shifts[:, level].transpose(1, 2).unflatten(2, size)
            for level, size in zip(grid.levels, grid.sizes, strict=True)
        ]

        def dense(layer: DeformConv2d, maps: Sequence[Tensor], where: Tensor | None) -> Tensor:
            rows = to_rows(list(map(layer, maps, shift_maps))).flatten(0, 1)
            return rows if where is None else rows[where]

        return dense


def _as_list(value: Any) -> list:
    return [value] if isinstance(value, dict) else list(value or [])


def _taps(grid: Grid, offsets: Tensor) -> Taps:
    """Locate offsets (B, N, K, 2) in the table of all levels and images."""
    template = grid.cell_strides.long()
    facts = torch.cat(
        [
            torch.stack([template[level] * 0 + value for value in (*size, level.start)], dim=1)
            for level, size in zip(grid.levels, grid.sizes, strict=True)
        ]
    )
    height, width, first_cell = facts[:, None].unbind(-1)
    images = torch.arange(offsets.shape[0], device=offsets.device).view(-1, 1, 1)
    x, y = (offsets + (grid.centres / grid.cell_strides[:, None])[:, None]).unbind(-1)
    return bilinear_taps(x, y, height, width, first_cell + images * offsets.shape[1])


def _output(layer: nn.Conv2d, rows: Tensor) -> Tensor:
    """Apply a 1x1 layer to rows in full precision: bf16 would blur points and tie scores."""
    with torch.autocast(rows.device.type, enabled=False):
        return F.linear(rows.to(layer.weight.dtype), layer.weight.flatten(1), layer.bias)
