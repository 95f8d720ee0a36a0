"""mmdet's one-stage detector, with the neck and the head fitted to the backbone."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from mmcv.ops import DeformConv2d, ModulatedDeformConv2d
from mmdet.models import BaseDetector, SingleStageDetector
from mmdet.structures import DetDataSample
from mmengine.config import ConfigDict
from mmengine.device import get_device
from torch import Tensor, nn

from ..errors import UserError
from ..head.head import RepPointsHead
from ..head.point_sets import FirstPass
from ..ops.group_norm import speed_up_group_norm
from ..registry import MODELS
from .folded_norm import fold_frozen_norms

_PROBE = 256  # the side of the blank image that measures channels and strides
_IMAGENET = dict(mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375])


class _Seen(NamedTuple):
    feats: tuple[Tensor, ...]
    first: FirstPass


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
        self.train_cfg, self.test_cfg = train_cfg, test_cfg
        self.backbone = built

        maps = _probe(self.backbone, torch.zeros(1, 3, _PROBE, _PROBE))
        channels = [level.shape[1] for level in maps]
        neck = ConfigDict({"in_channels": channels, **neck})
        if list(neck["in_channels"]) != channels:
            raise UserError(
                f"model.neck.in_channels is {neck['in_channels']}, but the backbone gives "
                f"{channels}. Leave it out, and it follows the backbone."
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
            fitted = dict(num_classes=head.num_classes, in_channels=head.in_channels)
            self.roi_head = MODELS.build(dict(roi_head, strides=head.point_strides, **fitted))
        # Compiled mmcv's deformable kernels take contiguous tensors only.
        self.channels_last = not any(
            type(module).__module__.startswith("mmcv.")
            and isinstance(module, DeformConv2d | ModulatedDeformConv2d)
            for module in self.modules()
        )
        fold_frozen_norms(self.backbone)
        speed_up_group_norm(self.neck)
        if self.channels_last and get_device() == "cpu":  # or every step would reorder them
            self.backbone.to(memory_format=torch.channels_last)
            self.neck.to(memory_format=torch.channels_last)

    @property
    def final_test_cfg(self) -> ConfigDict:
        """The thresholds and suppression of the last stage."""
        return (self.roi_head or self.bbox_head).test_cfg

    def extract_feat(self, batch_inputs: Tensor) -> tuple[Tensor, ...]:
        """Run the backbone and the neck; on a CPU, channels last, which is faster there."""
        if batch_inputs.is_cpu and self.channels_last:
            batch_inputs = batch_inputs.contiguous(memory_format=torch.channels_last)
        return super().extract_feat(batch_inputs)

    def loss(self, batch_inputs: Tensor, batch_data_samples: list[DetDataSample]) -> dict:
        """Give the losses of all stages."""
        return self._loss(self._look(batch_inputs, batch_data_samples), batch_data_samples)

    def predict(
        self, batch_inputs: Tensor, batch_data_samples: list[DetDataSample], rescale: bool = True
    ) -> list[DetDataSample]:
        """Add `pred_instances` to each sample."""
        seen = self._look(batch_inputs, batch_data_samples)
        return self._predict(seen, batch_data_samples, rescale)

    def predict_and_loss(
        self, inputs: Tensor, samples: list[DetDataSample], labelled: list[DetDataSample]
    ) -> tuple[list[DetDataSample], dict]:
        """Do both in one pass. `labelled` has the boxes in the pixels of `inputs`."""
        seen = self._look(inputs, samples)
        return self._predict(seen, samples, rescale=True), self._loss(seen, labelled)

    def _look(self, inputs: Tensor, samples: list[DetDataSample]) -> _Seen:
        feats = self.extract_feat(inputs)
        return _Seen(feats, self.bbox_head.look(feats, samples))

    def _loss(self, seen: _Seen, samples: list[DetDataSample]) -> dict:
        losses = self.bbox_head.loss_from(seen.first, samples)
        if self.roi_head is None:
            return losses
        with torch.no_grad():
            proposals = self.bbox_head.predict_from(seen.first, samples)
        return losses | self.roi_head.loss(seen.feats, proposals, samples)

    def _predict(
        self, seen: _Seen, samples: list[DetDataSample], rescale: bool
    ) -> list[DetDataSample]:
        found = self.bbox_head.predict_from(seen.first, samples, rescale and not self.roi_head)
        if self.roi_head is not None:
            to_boxes = self.bbox_head.to_boxes
            found = self.roi_head.predict(seen.feats, found, samples, to_boxes, rescale)
        return self.add_pred_to_datasample(samples, found)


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
