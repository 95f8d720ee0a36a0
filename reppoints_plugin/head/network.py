"""The head's layers. They know nothing of targets, losses or suppression."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from mmcv.cnn import ConvModule
from mmengine.model import BaseModule
from torch import Tensor, nn
from torch.nn import functional as F

from ..errors import UserError
from ..ops.deform_conv import DeformConv2d
from ..ops.devices import autocast
from ..ops.group_norm import speed_up_group_norm
from ..ops.sampling import Taps, bilinear_taps, to_rows
from .point_sets import FirstPass, Grid, PointSets
from .verification.layers import EVIDENCE_CHANNELS, Verification

_WEIGHTS = dict(
    type="Normal",
    layer="Conv2d",
    std=0.01,
    override=dict(type="Normal", name="reppoints_cls_out", std=0.01, bias_prob=0.01),
)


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

    Args:
        residual_towers: give each tower layer a shortcut, which makes short runs learn far more.
        verification: add v2's corner and foreground tasks. Needs `transform_method='exact_minmax'`.
        sparse: run the deformable layers only at the cells that a 1x1 layer ranks best. That layer
            and the initial points read one tower, which the deformable layers share.
        backend: the deformable layers' arithmetic: 'auto', 'gather' or 'mmcv'.
    """

    def __init__(
        self,
        num_classes: int,
        num_logits: int,
        in_channels: int,
        *,
        feat_channels: int = 256,
        point_feat_channels: int = 256,
        stacked_convs: int = 4,
        residual_towers: bool = False,
        num_points: int = 9,
        gradient_mul: float = 0.1,
        point_strides: Sequence[int] = (8, 16, 32, 64, 128),
        point_base_scale: float = 4,
        use_grid_points: bool = False,
        center_init: bool = True,
        verification: bool = False,
        sparse: bool = False,
        backend: str = "auto",
        conv_cfg: dict | None = None,
        norm_cfg: dict | None = None,
        init_cfg: Any = _WEIGHTS,
    ) -> None:
        super().__init__(init_cfg)
        side = math.isqrt(max(num_points, 0))
        if side * side != num_points or side % 2 == 0:
            raise UserError(f"num_points={num_points} is not an odd square. Use 9, 25, 49, ...")
        if sparse and verification:
            raise UserError("RepPoints v2 needs every cell. Turn off `sparse` or `verification`.")
        self.sparse = sparse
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
            inputs = feat_channels + (EVIDENCE_CHANNELS if verification else 0)
            return DeformConv2d(inputs, point_feat_channels, side, 1, side // 2, backend=backend)

        outputs = 4 if use_grid_points else 2 * num_points
        if not sparse:
            self.cls_convs = tower()
        self.reg_convs = tower()
        self.reppoints_cls_conv = deformable()
        self.reppoints_cls_out = nn.Conv2d(point_feat_channels, num_logits, 1)
        hidden = feat_channels if sparse else point_feat_channels
        if sparse:
            self.reppoints_rank_out = nn.Conv2d(feat_channels, num_logits, 1)
        else:
            self.reppoints_pts_init_conv = nn.Conv2d(feat_channels, hidden, 3, padding=1)
        self.reppoints_pts_init_out = nn.Conv2d(hidden, outputs, 1)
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
        if self.sparse:  # the two class layers are added, so only the first starts at the prior
            first, second = (
                self.reppoints_rank_out.state_dict(),
                self.reppoints_cls_out.state_dict(),
            )
            first["bias"].copy_(second["bias"])
            second["bias"].zero_()
        if self.verification is not None:
            for layer in (self.reppoints_cls_conv, self.reppoints_pts_refine_conv):
                nn.init.normal_(layer.weight, std=0.01)

    def forward(self, feats: Sequence[Tensor]) -> PointSets:
        """Predict at every cell, in training and in evaluation alike."""
        first = self.first_pass(feats)
        everywhere = torch.arange(first.logits.shape[:2].numel(), device=first.logits.device)
        refined = self.refine(first, everywhere).view_as(first.initial)
        logits = self.classify(first, everywhere) if self.sparse else first.logits
        return PointSets(logits.view_as(first.logits), first.initial, refined)

    def first_pass(self, feats: Sequence[Tensor], extent: Tensor | None = None) -> FirstPass:
        """Predict the classes and the initial points at every cell. See `Grid.of` for `extent`.

        A sparse head's logits are only a first estimate, which `classify` corrects.
        """
        if len(feats) != len(self.point_strides):
            raise UserError(
                f"point_strides is {list(self.point_strides)}, but the neck gives {len(feats)} "
                "feature maps. Give one stride for each map."
            )
        grid = Grid.of(feats, self.point_strides, extent)
        if type(self.reg_convs[0].conv) is nn.Conv2d:
            feats = [level.contiguous(memory_format=torch.channels_last) for level in feats]
        init_maps = refine_maps = [self.reg_convs(level) for level in feats]
        evidence = None
        if self.sparse:
            hidden = to_rows(init_maps)
        else:
            class_maps = [self.cls_convs(level) for level in feats]
            if self.verification is not None:
                verified = self.verification(class_maps, init_maps)
                class_maps, init_maps, refine_maps, evidence = verified
            hidden = to_rows([self.reppoints_pts_init_conv(level).relu_() for level in init_maps])

        initial = self._move(self._start(), self.reppoints_pts_init_out, hidden)
        offsets = scale_gradient(initial, self.gradient_mul)
        if self.sparse:
            logits = _output(self.reppoints_rank_out, hidden)
        else:
            hidden = self._deform(self.reppoints_cls_conv, class_maps, grid, offsets, None).relu()
            logits = _output(self.reppoints_cls_out, hidden).view(*initial.shape[:2], -1)
        points = grid.centres[:, None] + grid.cell_strides[:, None, None] * initial
        return FirstPass(grid, logits, points, offsets, refine_maps, evidence)

    def classify(self, first: FirstPass, inds: Tensor) -> Tensor:
        """Give a sparse head's final logits (M, C) at `inds`, which are as for `refine`."""
        layer = self.reppoints_cls_conv
        hidden = self._deform(layer, first.refine_maps, first.grid, first.offsets, inds).relu()
        estimate = first.logits.flatten(0, 1).index_select(0, inds)
        return estimate + _output(self.reppoints_cls_out, hidden)

    def refine(self, first: FirstPass, inds: Tensor) -> Tensor:
        """Give the refined points (M, K, 2) at `inds` (M,), each of which is image · N + cell."""
        grid, layer = first.grid, self.reppoints_pts_refine_conv
        hidden = self._deform(layer, first.refine_maps, grid, first.offsets, inds).relu()
        start = first.offsets.detach().flatten(0, 1)[inds]
        refined = self._move(start, self.reppoints_pts_refine_out, hidden)
        return grid.to_pixels(refined, inds % grid.centres.shape[0])

    def _start(self) -> Tensor:
        """The points (K, 2) that the initial stage moves."""
        if self.center_init and not self.use_grid_points:
            return torch.zeros_like(self.lattice)
        return self.lattice * (self.point_base_scale / 2)

    def _move(self, points: Tensor, layer: nn.Conv2d, rows: Tensor) -> Tensor:
        """Move points (..., K, 2) by what an output layer makes of their rows (..., C)."""
        if not self.use_grid_points:
            # Checkpoints store offsets y first. The layer is cheaper to reorder than its output.
            x_first = torch.arange(2 * self.num_points, device=rows.device).view(-1, 2).flip(1)
            output = _output(layer, rows, x_first.flatten())
            return points + output.reshape(*output.shape[:-1], self.num_points, 2)
        output = _output(layer, rows)
        # The box baseline: the points are an even grid on a box, which is shifted and resized.
        low, high = points[..., :1, :], points[..., -1:, :]
        size = (high - low).clamp(min=1e-6)
        centre = (low + high) / 2 + size * output[..., None, :2]
        return centre + self.lattice * size * output[..., None, 2:].exp() / 2

    def _deform(
        self,
        layer: DeformConv2d,
        maps: Sequence[Tensor],
        grid: Grid,
        offsets: Tensor,
        inds: Tensor | None,
    ) -> Tensor:
        """Run a deformable layer with tap m at point m of `offsets`, at `inds` or everywhere."""
        if layer.gathers:
            return layer.at(to_rows(maps).flatten(0, 1), _taps(grid, offsets, inds))
        # mmcv's kernel takes whole maps, and offsets from its regular grid, y first.
        shifts = (offsets - self.lattice * layer.padding[0]).flip(-1).flatten(2)
        outputs = [
            layer(level_map, shifts[:, level].transpose(1, 2).unflatten(2, shape))
            for level_map, level, shape in zip(maps, grid.levels, grid.shapes, strict=True)
        ]
        rows = to_rows(outputs).flatten(0, 1)
        return rows if inds is None else rows[inds]


def scale_gradient(value: Tensor, factor: float) -> Tensor:
    """Give the same value, with only `factor` of the gradient flowing back through it."""
    return value.detach() + factor * (value - value.detach()) if value.requires_grad else value


def _as_list(value: Any) -> list:
    return [value] if isinstance(value, dict) else list(value or [])


def _taps(grid: Grid, offsets: Tensor, inds: Tensor | None) -> Taps:
    """Locate offsets (B, N, K, 2), or those at `inds`, in the table of all images and levels."""
    count, offsets = offsets.shape[1], offsets.flatten(0, 1)
    if inds is None:
        inds = torch.arange(offsets.shape[0], device=offsets.device)
    else:
        offsets = offsets.index_select(0, inds)
    cells = (inds % count)[:, None]
    x, y = (offsets + (grid.centres / grid.cell_strides[:, None])[cells]).unbind(-1)
    width, height = grid.level_sizes[cells].unbind(-1)
    first_row = inds[:, None] - cells + grid.level_starts[cells]
    return bilinear_taps(x, y, height, width, first_row, grid.level_widths[cells])


def _output(layer: Any, rows: Tensor, order: Tensor | slice = slice(None)) -> Tensor:
    """Apply a 1x1 layer to rows in full precision: bf16 would blur points and tie scores."""
    with autocast(rows.device, enabled=False):
        weight = layer.weight.flatten(1)[order]
        return F.linear(rows.to(weight.dtype), weight, layer.bias[order])
