"""Any timm model that gives feature maps, as an mmdet backbone."""

from typing import Any

import torch
from mmengine.model import BaseModule
from torch import Tensor, nn
from torch.nn import functional as F

from ..errors import UserError
from ..registry import MODELS
from .weights import downloading

STRIDES = (4, 8, 16, 32)
# What a config that inherits a ResNet still holds when it names this backbone without `_delete_`.
RESNET_KEYS = ("depth", "num_stages", "out_indices", "frozen_stages", "norm_cfg", "style")


@MODELS.register_module()
class TimmBackbone(BaseModule):
    """Gives four maps (B, C, H, W) at strides 4, 8, 16 and 32, like a ResNet.

    A stride that the model lacks, as most do in a plain ViT, is resampled from the nearest one.

    Args:
        model_name: a timm name, with or without a tag, such as 'convnext_tiny.fb_in1k'.
        pretrained: download that name's weights when training starts.
        norm_eval: keep the pretrained batch-norm statistics, as small batches need.
        options: passed to `timm.create_model`, such as `drop_path_rate`.
    """

    def __init__(
        self,
        model_name: str,
        pretrained: bool = True,
        norm_eval: bool = True,
        init_cfg: Any = None,
        **options: Any,
    ) -> None:
        if "depth" in options and "num_stages" in options:
            options = {key: value for key, value in options.items() if key not in RESNET_KEYS}
            init_cfg = None
        super().__init__(init_cfg)
        self.model_name, self.options = model_name, options
        self.pretrained = pretrained
        self.norm_eval = norm_eval and pretrained  # random weights have no statistics to keep
        self.model = self._create(pretrained=False)
        reductions = self.model.feature_info.reduction()
        # Of the maps that are equally near a stride, the deepest.
        self.sources = [
            min(range(len(reductions)), key=lambda i: (_ratio(reductions[i], stride), -i))
            for stride in STRIDES
        ]
        self.resampled = [reductions[i] != s for i, s in zip(self.sources, STRIDES, strict=True)]
        self.channels_last = getattr(self.model, "output_fmt", "NCHW") == "NHWC"
        settings = self.model.pretrained_cfg
        self.normalisation = {key: [255 * v for v in settings[key]] for key in ("mean", "std")}

    def _create(self, pretrained: bool) -> Any:
        try:
            import timm
        except ImportError as error:
            raise UserError("TimmBackbone needs timm. Run `pip install timm`.") from error

        def create(**options: Any) -> Any:
            return timm.create_model(self.model_name, features_only=True, **options)

        try:
            with torch.device("meta"):
                modules = list(create(**self.options).modules())
            options = dict(self.options)
            # Transformers insist on their training size unless they are told otherwise.
            if any(hasattr(module, "dynamic_img_size") for module in modules):
                options = dict(dynamic_img_size=True, dynamic_img_pad=True) | options
            elif any(getattr(module, "strict_img_size", False) for module in modules):
                options = dict(strict_img_size=False) | options
            if not pretrained:
                return create(**options)
        except (RuntimeError, TypeError) as error:
            raise UserError(
                f"timm cannot make feature maps from {self.model_name!r}: {error}. "
                "`timm.list_models(pretrained=True)` lists the names."
            ) from error
        name = self.model.pretrained_cfg.get("hf_hub_id") or self.model_name
        with downloading(name, "model.backbone.pretrained=False"):
            return create(pretrained=True, **options)

    def init_weights(self) -> None:
        """Load the pretrained weights. Doing so only here keeps prediction offline."""
        if self.pretrained and not self.init_cfg:
            self.model.load_state_dict(self._create(pretrained=True).state_dict())
        elif self.init_cfg:
            super().init_weights()

    def train(self, mode: bool = True) -> "TimmBackbone":
        """Switch mode, leaving batch norm in evaluation if `norm_eval` is set."""
        super().train(mode)
        if self.norm_eval:
            for module in self.modules():
                if isinstance(module, nn.modules.batchnorm._BatchNorm):
                    module.eval()
        return self

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        """Give the four maps, finest first."""
        found, maps = self.model(images), []
        for source, stride, resample in zip(self.sources, STRIDES, self.resampled, strict=True):
            level = found[source].permute(0, 3, 1, 2) if self.channels_last else found[source]
            if resample:
                size = [(length + stride - 1) // stride for length in images.shape[2:]]
                level = F.interpolate(level, size, mode="bilinear")
            maps.append(level)
        return tuple(maps)


def _ratio(a: float, b: float) -> float:
    return max(a / b, b / a)
