"""Any timm model that gives feature maps, as an mmdet backbone."""

from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..errors import UserError
from ..ops.depthwise import speed_up_depthwise
from ..ops.onednn import subsample_before_narrow_convolutions
from ..registry import MODELS
from .antialias import ResizeByMatrices
from .timm_model import TimmModel, cells

STRIDES = (4, 8, 16, 32)
# What a config that inherits a ResNet still holds when it names this backbone without `_delete_`.
RESNET_KEYS = ("depth", "num_stages", "out_indices", "frozen_stages", "norm_cfg", "style")


@MODELS.register_module()
class TimmBackbone(TimmModel):
    """Gives four maps (B, C, H, W) at strides 4, 8, 16 and 32, like a ResNet, at any input size.

    A stride that the model lacks, as most do in a plain ViT, is resampled from the nearest one.

    Args:
        norm_eval: keep the pretrained batch-norm statistics, as small batches need.
        freeze_stem: do not train the layers up to stride 4, whose large maps are slow to train.
        model_name, pretrained, options: see `TimmModel`.

    Attributes:
        multiple: the input is padded to a multiple of this, for attention in fixed blocks.
        window: if not 0, the model takes only squares of this side, so the input is cut into them.
        margin: pixels added on every side, for a model whose convolutions have no padding.
        uneven: whether the input needs any of these, or a map comes out in another size.
    """

    def __init__(
        self,
        model_name: str,
        pretrained: bool = True,
        norm_eval: bool = True,
        freeze_stem: bool = False,
        init_cfg: Any = None,
        **options: Any,
    ) -> None:
        if "depth" in options and "num_stages" in options:
            options = {key: value for key, value in options.items() if key not in RESNET_KEYS}
            init_cfg = None
        super().__init__(model_name, pretrained, init_cfg, options)
        self.norm_eval = norm_eval and pretrained  # random weights have no statistics to keep
        self._adopt(self._build())
        reductions = self.model.feature_info.reduction()
        # Of the maps that are equally near a stride, the deepest.
        self.sources = [
            min(range(len(reductions)), key=lambda i: (_ratio(reductions[i], stride), -i))
            for stride in STRIDES
        ]
        self.resampled = [reductions[i] != s for i, s in zip(self.sources, STRIDES, strict=True)]
        if freeze_stem and self.resampled[0]:
            raise UserError(
                f"timm's {model_name!r} has no feature map at stride 4, so freeze_stem cannot tell "
                "where its stem ends. Set model.backbone.freeze_stem=False."
            )
        self.gives_nhwc = getattr(self.model, "output_fmt", "NCHW") == "NHWC"
        subsample_before_narrow_convolutions(self.model)
        speed_up_depthwise(self.model)

        self.multiple, self.window, self.margin, self.uneven = 1, 0, 0, False
        self.eval()
        with torch.enable_grad():
            maps = self._fit_input()
        if freeze_stem:
            later = set(_parameters_outside(maps[0], self.model))
            for parameter in self.model.parameters():
                parameter.requires_grad = parameter in later
        self.side_parameters = _parameters_outside(maps[-1], self.model)
        self.train()

    def _create(self, **options: Any) -> Any:
        return super()._create(features_only=True, **options)

    def _build(self) -> Any:
        with self._making("feature maps"):
            model = self._create()
        # Transformers insist on their training size unless they are told otherwise.
        given, modules = self.options, list(model.modules())
        if any(hasattr(module, "dynamic_img_size") for module in modules):
            self.options = dict(dynamic_img_size=True, dynamic_img_pad=True) | given
        elif any(getattr(module, "strict_img_size", False) for module in modules):
            self.options = dict(strict_img_size=False) | given
        try:
            return model if self.options == given else self._create()
        except TypeError:  # some, such as BEiT, cannot be told
            self.options = given
            return model

    def _fit_input(self) -> list[Tensor]:
        """Find by trial what the model needs of its input. Give the trial's maps."""
        side = self.options.get("img_size") or self.model.pretrained_cfg["input_size"][-1]
        side = side if isinstance(side, int) else max(side)
        # Odd multiples, so that what needs a larger one fails.
        trials = [(1, 0, 96, 160), (64, 0, 192, 320), (side, 0, side, 2 * side)]
        for multiple, window, height, width in [*trials, (side, side, side, side)]:
            self.multiple, self.window = multiple, window
            try:
                maps = self._maps(torch.zeros(1, 3, height, width))
            except Exception as error:  # timm's models refuse a size in many ways
                cause = error
                continue
            widths = [level.shape[-1] * stride for level, stride in zip(maps, STRIDES, strict=True)]
            # A stem with no padding loses one cell of the finest map, which `forward` makes up.
            self.margin = 32 if min(widths[1:]) < width else 0
            self.uneven = bool(multiple > 1 or set(widths) != {width})
            return maps
        raise UserError(
            f"timm's {self.model_name!r} cannot be a backbone: it fails on a blank image, also at "
            f"its own size of {side} pixels ({type(cause).__name__}: {cause}). Choose another."
        ) from cause

    def train(self, mode: bool = True) -> "TimmBackbone":
        """Switch mode. A batch norm keeps its statistics if it is frozen, or with `norm_eval`."""
        super().train(mode)
        for module in self.modules():
            if isinstance(module, nn.modules.batchnorm._BatchNorm) and (
                self.norm_eval or not all(p.requires_grad for p in module.parameters())
            ):
                module.eval()
        return self

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        """Give the four maps, finest first."""
        with ResizeByMatrices() if torch.onnx.is_in_onnx_export() else nullcontext():
            maps = self._padded_maps(images) if self.uneven else self._maps(images)
        if self.training and self.side_parameters:
            # A neck may skip the finer maps, and DDP refuses parameters that get no gradient.
            maps[-1] = maps[-1] + 0 * sum(parameter.sum() for parameter in self.side_parameters)
        return tuple(maps)

    def _padded_maps(self, images: Tensor) -> list[Tensor]:
        """Pad the images as the model needs, and cut each map back to the images' own cells."""
        margin, size = self.margin, images.shape[2:]
        bottom, right = (cells(n + 2 * margin, self.multiple) * self.multiple - n for n in size)
        padded = F.pad(images, (margin, right - margin, margin, bottom - margin))
        maps = []
        for level, stride in zip(self._maps(padded), STRIDES, strict=True):
            sides: list[int] = []
            for dim in (3, 2):
                lost = cells(padded.shape[dim], stride) - level.shape[dim]  # half on each side
                before = lost // 2 - margin // stride
                sides += [before, cells(images.shape[dim], stride) - level.shape[dim] - before]
            maps.append(F.pad(level, sides))  # negative padding crops
        return maps

    def _maps(self, images: Tensor) -> list[Tensor]:
        found = self.model(_split(images, self.window) if self.window else images)
        maps = []
        for source, stride, resample in zip(self.sources, STRIDES, self.resampled, strict=True):
            level = found[source].permute(0, 3, 1, 2) if self.gives_nhwc else found[source]
            if self.window:
                level = _join(level, images.shape[2] // self.window, images.shape[3] // self.window)
            if resample or self.window:
                size = [cells(length, stride) for length in images.shape[2:]]
                level = F.interpolate(level, size, mode="bilinear")
            maps.append(level)
        return maps


def _ratio(a: float, b: float) -> float:
    return max(a / b, b / a)


def _split(images: Tensor, side: int) -> Tensor:
    """Cut images (B, C, rows * side, columns * side) into (B * rows * columns, C, side, side)."""
    batch, channels, height, width = images.shape
    grid = images.reshape(batch, channels, height // side, side, width // side, side)
    return grid.permute(0, 2, 4, 1, 3, 5).reshape(-1, channels, side, side)


def _join(windows: Tensor, rows: int, columns: int) -> Tensor:
    """Put the maps of the windows that `_split` cut side by side again."""
    _, channels, height, width = windows.shape
    grid = windows.reshape(-1, rows, columns, channels, height, width)
    return grid.permute(0, 3, 1, 4, 2, 5).reshape(-1, channels, rows * height, columns * width)


def _parameters_outside(output: Tensor, model: nn.Module) -> list[nn.Parameter]:
    """The trained parameters on which `output` does not depend."""
    reached, seen, nodes = set(), set(), [output.grad_fn]
    while nodes:
        node = nodes.pop()
        if node is not None and node not in seen:
            seen.add(node)
            reached.add(id(getattr(node, "variable", None)))
            nodes += [parent for parent, _ in node.next_functions]
    return [p for p in model.parameters() if p.requires_grad and id(p) not in reached]
