"""A feature pyramid from a plain vision transformer, which has one stride only."""

from contextlib import nullcontext
from itertools import pairwise
from typing import Any

import torch
from mmcv.cnn import ConvModule
from torch import Tensor, nn
from torch.nn import functional as F

from ..errors import UserError
from ..registry import MODELS
from .antialias import ResizeByMatrices
from .timm_model import TimmModel, cells

_PATCH = 16
_PLAIN = 1600  # the most patches whose attention maps may be kept in memory
_STEM = (16, 32, 64)  # channels at strides 2, 4 and 8


@MODELS.register_module()
class VitPyramid(TimmModel):
    """Gives four maps (B, C, H, W) at strides 4, 8, 16 and 32, at any input size.

    Several depths of the transformer are normed and mixed into the map at stride 16. As in ViTDet
    (Li et al., 2022), that is unfolded to stride 8 and pooled to stride 32. A small convolutional
    stem adds the detail that patches lose. timm resamples patches of another size to 16 pixels.

    Args:
        model_name: a plain ViT in timm, such as 'vit_small_patch14_reg4_dinov2.lvd142m'.
        depths: how many blocks are read, evenly spaced over the last three quarters.
        channels: the width of the mixed map.
        frozen_stages: this many blocks, and the embeddings, are not trained; -1 for nothing.
    """

    def __init__(
        self,
        model_name: str,
        pretrained: bool = True,
        depths: int = 4,
        channels: int = 256,
        frozen_stages: int = -1,
        init_cfg: Any = None,
        **options: Any,
    ) -> None:
        super().__init__(model_name, pretrained, init_cfg, options)
        with self._making("a ViT with a variable input size (TimmBackbone takes other models)"):
            self._adopt(self._create())
        count = len(self.model.blocks)
        if not (0 < depths <= count and frozen_stages < count):
            raise UserError(
                f"{model_name} has {count} blocks. `depths` must be from 1 to {count}, and "
                f"`frozen_stages` must be less than {count}."
            )
        step = max(3 * count // (4 * max(depths - 1, 1)), 1)
        self.taken = [count - 1 - step * number for number in reversed(range(depths))]
        for name, parameter in self.model.named_parameters():
            parameter.requires_grad_(self.depth_of(name) > frozen_stages)

        widths, norm = pairwise((3, *_STEM)), dict(type="BN")
        self.stem = nn.Sequential(*(ConvModule(*pair, 3, 2, 1, norm_cfg=norm) for pair in widths))
        self.mix = nn.Linear(depths * self.model.embed_dim, channels)
        self.unfold = nn.Linear(channels, 4 * (channels // 2))

    def _create(self, **options: Any) -> Any:
        any_size = dict(patch_size=_PATCH, dynamic_img_size=True, dynamic_img_pad=True)
        model = super()._create(**any_size, **options)
        model.prune_intermediate_layers(prune_head=True)
        if isinstance(model.norm, nn.Identity):  # it came after the pooling
            model.norm = nn.LayerNorm(model.embed_dim, elementwise_affine=False)
        return model

    def depth_of(self, name: str) -> int:
        """Of a parameter of `model`: 0 for the embeddings, n for the nth block, then the norm."""
        part, _, rest = name.partition(".")
        if part == "blocks":
            return int(rest.partition(".")[0]) + 1
        return len(self.model.blocks) + 1 if part == "norm" else 0

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        """Give the four maps, finest first."""
        rows, columns = (cells(side, _PATCH) for side in images.shape[2:])
        # In bf16 on a CPU, two matrix products take a third of the time of the fused kernel.
        plain = images.is_cpu and torch.is_autocast_enabled("cpu") and rows * columns <= _PLAIN
        for block in self.model.blocks:
            block.attn.fused_attn = not plain
        with ResizeByMatrices() if torch.onnx.is_in_onnx_export() else nullcontext():
            tokens = self.model.forward_intermediates(
                images, self.taken, norm=True, output_fmt="NLC", intermediates_only=True
            )
        mixed = self.mix(torch.cat(tokens, dim=-1)).reshape(images.shape[0], rows, columns, -1)
        unfolded = F.pixel_shuffle(self.unfold(F.gelu(mixed)).permute(0, 3, 1, 2), 2)
        mixed = mixed.permute(0, 3, 1, 2)

        at_4 = self.stem[:2](images)
        at_8 = self.stem[2](at_4)
        unfolded = unfolded[:, :, : at_8.shape[2], : at_8.shape[3]]
        return at_4, torch.cat([unfolded, at_8], dim=1), mixed, F.max_pool2d(mixed, 3, 2, 1)
