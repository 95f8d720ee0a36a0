"""mmdet's one-stage detector, with the neck and the head fitted to the backbone."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from mmcv.ops import DeformConv2d, ModulatedDeformConv2d
from mmdet.models import BaseDetector, DetDataPreprocessor, SingleStageDetector
from mmdet.structures import DetDataSample
from mmengine.config import ConfigDict
from torch import Tensor, nn

from ..errors import UserError
from ..head.head import ORIENTED_FIX, RepPointsHead
from ..head.point_sets import FirstPass
from ..head.targets import pad_targets
from ..ops.deform_conv import avoid_bf16_offsets
from ..ops.group_norm import speed_up_group_norm
from ..ops.onednn import corrupts_channels_last
from ..registry import MODELS
from .compiled import Compiled
from .folded_norm import fold_frozen_norms
from .preprocessor import BatchPreprocessor

_PROBE = 256  # the side of the blank image that measures channels and strides
_IMAGENET = dict(mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375])


@MODELS.register_module()
class RepPointsDetector(SingleStageDetector):
    """Backbone, neck and head, and optionally a second stage.

    The neck's `in_channels` and the head's `point_strides` are measured when they are left out. A
    backbone with its own `normalisation` replaces the preprocessor's, if that is ImageNet's.
    """

    def __init__(
        self,
        backbone: dict,
        neck: dict,
        bbox_head: dict,
        roi_head: dict | None = None,
        train_cfg: dict | None = None,
        test_cfg: dict | None = None,
        data_preprocessor: dict | None = None,
        init_cfg: Any = None,
    ) -> None:
        built = MODELS.build(backbone)
        if data_preprocessor and all(
            list(data_preprocessor.get(key) or value) == value for key, value in _IMAGENET.items()
        ):
            data_preprocessor = {**data_preprocessor, **getattr(built, "normalisation", {})}
        # The parent's constructor would build all three parts before any could be measured.
        BaseDetector.__init__(self, data_preprocessor, init_cfg)
        if type(self.data_preprocessor) is DetDataPreprocessor:
            self.data_preprocessor.__class__ = BatchPreprocessor
        self.train_cfg, self.test_cfg = train_cfg, test_cfg
        self.compiled: Compiled | None = None
        self.backbone = built

        maps = _probe(self.backbone, torch.zeros(1, 3, _PROBE, _PROBE))
        channels = [level.shape[1] for level in maps]
        neck = ConfigDict({"in_channels": channels, **neck})
        if list(neck["in_channels"]) != channels:
            raise UserError(
                f"model.neck.in_channels is {neck['in_channels']}, but the backbone gives "
                f"{channels}. Remove in_channels. It is then set automatically."
            )
        self.neck = MODELS.build(neck)
        head = ConfigDict({**bbox_head, "train_cfg": train_cfg, "test_cfg": test_cfg})
        if "point_strides" not in head:
            head.point_strides = _strides(_probe(self.neck, maps))
        self.bbox_head = MODELS.build(head)
        if not isinstance(self.bbox_head, RepPointsHead):
            raise UserError(
                f"model.bbox_head.type is {head.type!r}, but this detector needs "
                "'reppoints_plugin.RepPointsHead'. For another head, set model.type to mmdet's "
                "'SingleStageDetector' and give the neck its in_channels."
            )
        self.roi_head = None
        if roi_head is not None:
            if self.bbox_head.converter.oriented:
                raise UserError(f"The second stage pools upright boxes only. {ORIENTED_FIX}")
            fitted = dict(num_classes=head.num_classes, in_channels=head.in_channels)
            self.roi_head = MODELS.build(dict(roi_head, strides=head.point_strides, **fitted))
        self.channels_last = all(map(_takes_channels_last, self.modules()))
        fold_frozen_norms(self.backbone)
        speed_up_group_norm(self.neck)
        avoid_bf16_offsets(self)
        if self.channels_last:  # or every step would reorder them
            self.backbone.to(memory_format=torch.channels_last)
            self.neck.to(memory_format=torch.channels_last)

    @property
    def final_test_cfg(self) -> ConfigDict:
        """The thresholds and suppression of the last stage."""
        return (self.roi_head or self.bbox_head).test_cfg

    def use_compiler(self, **options: Any) -> None:
        """Run `loss` and `predict` through `torch.compile`, which takes the `options`."""
        if self.roi_head is not None:
            raise UserError("The second stage cannot be compiled. Leave --compile out.")
        self.compiled = Compiled(options)

    def extract_feat(self, batch_inputs: Tensor) -> tuple[Tensor, ...]:
        """Run the backbone and the neck, channels last, which is faster."""
        if self.channels_last:
            batch_inputs = batch_inputs.contiguous(memory_format=torch.channels_last)
        return super().extract_feat(batch_inputs)

    def loss(self, batch_inputs: Tensor, batch_data_samples: list[DetDataSample]) -> dict:
        """Give the losses of all stages."""
        if self.compiled:
            return self.compiled.loss(self, batch_inputs, batch_data_samples)
        return self._loss(*self._first_pass(batch_inputs), batch_data_samples)

    def predict(
        self, batch_inputs: Tensor, batch_data_samples: list[DetDataSample], rescale: bool = True
    ) -> list[DetDataSample]:
        """Add `pred_instances` to each sample."""
        if self.compiled:
            candidates = self.compiled.candidates(self, batch_inputs, batch_data_samples)
            found = self.bbox_head.detections(candidates, batch_data_samples, rescale)
            return self.add_pred_to_datasample(batch_data_samples, found)
        return self._predict(*self._first_pass(batch_inputs), batch_data_samples, rescale)

    def predict_and_loss(
        self, inputs: Tensor, samples: list[DetDataSample], labelled: list[DetDataSample]
    ) -> tuple[list[DetDataSample], dict]:
        """Do both in one pass. `labelled` has the boxes in the pixels of `inputs`.

        Each loss is the mean of the images' own, so that it does not depend on the batch.
        """
        feats, first = self._first_pass(inputs)
        each = [
            self._loss([level[i : i + 1] for level in feats], first.of_image(i), [sample])
            for i, sample in enumerate(labelled)
        ]
        losses = {name: sum(own[name] for own in each) / len(each) for name in each[0]}
        return self._predict(feats, first, samples, rescale=True), losses

    def _first_pass(self, inputs: Tensor) -> tuple[Sequence[Tensor], FirstPass]:
        feats = self.extract_feat(inputs)
        self.bbox_head.check_strides(feats, inputs.shape[2:])
        return feats, self.bbox_head.first_pass(feats)

    def _loss(
        self, feats: Sequence[Tensor], first: FirstPass, samples: list[DetDataSample]
    ) -> dict:
        losses = self.bbox_head.loss_from(first, pad_targets(samples))
        if self.roi_head is None:
            return losses
        with torch.no_grad():
            proposals = self.bbox_head.predict_from(first, samples)
        return losses | self.roi_head.loss(feats, proposals, samples)

    def _predict(
        self, feats: Sequence[Tensor], first: FirstPass, samples: list[DetDataSample], rescale: bool
    ) -> list[DetDataSample]:
        found = self.bbox_head.predict_from(first, samples, rescale and not self.roi_head)
        if self.roi_head is not None:
            found = self.roi_head.predict(feats, found, samples, self.bbox_head, rescale)
        return self.add_pred_to_datasample(samples, found)


def _takes_channels_last(layer: nn.Module) -> bool:
    # Compiled mmcv's deformable kernels take contiguous tensors only.
    deformable = isinstance(layer, DeformConv2d | ModulatedDeformConv2d)
    from_mmcv = type(layer).__module__.startswith("mmcv.")
    return not ((deformable and from_mmcv) or corrupts_channels_last(layer))


@torch.no_grad()
def _probe(module: nn.Module, inputs: Any) -> Sequence[Tensor]:
    """Run `module` once, leaving its statistics alone."""
    module.eval()
    outputs = module(inputs)
    module.train()
    return outputs


def _strides(maps: Sequence[Tensor]) -> list[int]:
    """The stride of each map of the probe. Past one cell, each level halves the last."""
    strides: list[int] = []
    for level in maps:
        cells = level.shape[-1]
        coarsest = cells == 1 and strides
        strides.append(2 * strides[-1] if coarsest else 2 ** round(math.log2(_PROBE / cells)))
    return strides
