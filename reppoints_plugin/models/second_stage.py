"""An optional second stage: deformable RoI pooling on the boxes that RepPoints found."""

from collections.abc import Sequence

import torch
from mmdet.models import StandardRoIHead
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import bbox2roi
from mmengine.config import ConfigDict
from mmengine.structures import InstanceData
from torch import Tensor

from ..head import postprocess
from ..head.boxes import clip_boxes, move_points
from ..head.head import RepPointsHead
from ..head.point_sets import Candidates
from ..ops.roi_pool import DeformRoIPoolPack
from ..registry import MODELS

_LEVELS = 3  # RoIs are pooled from the finest levels only; coarser ones are smaller than a RoI
_BINS = 7


@MODELS.register_module()
class DeformRoIHead(StandardRoIHead):
    """mmdet's RoI head with two shared layers. It rescores and refines each detection.

    A detection keeps its class. Its score is the geometric mean of the two stages' scores, and
    its points move with its box. The detector fills in the first three arguments.
    """

    def __init__(
        self,
        num_classes: int,
        in_channels: int,
        strides: Sequence[int],
        train_cfg: dict,
        test_cfg: dict,
        fc_channels: int = 1024,
    ) -> None:
        pooling = dict(
            type=DeformRoIPoolPack,
            output_size=_BINS,
            output_channels=in_channels,
            deform_fc_channels=fc_channels,
            sampling_ratio=2,
        )
        extractor = dict(
            type="mmdet.SingleRoIExtractor",
            roi_layer=pooling,
            out_channels=in_channels,
            featmap_strides=strides[:_LEVELS],
            finest_scale=2 * _BINS * strides[0],
        )
        layers = dict(
            type="mmdet.Shared2FCBBoxHead",
            in_channels=in_channels,
            fc_out_channels=fc_channels,
            roi_feat_size=_BINS,
            num_classes=num_classes,
            reg_class_agnostic=True,
            loss_bbox=dict(type="mmdet.L1Loss"),
        )
        postprocess.check_test_cfg(test_cfg)
        super().__init__(
            bbox_roi_extractor=ConfigDict(extractor),
            bbox_head=ConfigDict(layers),
            train_cfg=ConfigDict(train_cfg),
            test_cfg=ConfigDict({**postprocess.TEST_DEFAULTS, **test_cfg}),
        )

    def loss(
        self, x: Sequence[Tensor], proposals: list[InstanceData], samples: list[DetDataSample]
    ) -> dict[str, Tensor]:
        """Give `loss_roi_cls` and `loss_roi_bbox`."""
        with torch.autocast(x[0].device.type, enabled=False):
            boxes = [InstanceData(bboxes=found.bboxes) for found in proposals]
            losses = super().loss([level.float() for level in x], boxes, samples)
        # mmdet leaves the losses out when it has no RoI, but every process needs every gradient.
        nothing = sum(parameter.sum() for parameter in self.parameters()) * 0
        return {f"loss_roi_{name}": losses.get(f"loss_{name}", nothing) for name in ("cls", "bbox")}

    def predict(
        self,
        x: Sequence[Tensor],
        proposals: list[InstanceData],
        samples: list[DetDataSample],
        head: RepPointsHead,
        rescale: bool,
    ) -> list[InstanceData]:
        """Give the final detections, with the fields of the first stage's."""
        output = self._bbox_forward(x, bbox2roi([found.bboxes for found in proposals]))
        counts = [len(found) for found in proposals]
        chances = output["cls_score"].float().softmax(dim=1).split(counts)
        deltas = output["bbox_pred"].float().split(counts)
        results = []
        for first, chance, delta, sample in zip(proposals, chances, deltas, samples, strict=True):
            found = Candidates(**dict(first.items()))
            boxes = self.bbox_head.bbox_coder.decode(found.bboxes, delta)
            points = move_points(found.points, head.to_boxes(found.points), boxes)
            found = found._replace(
                bboxes=clip_boxes(boxes, boxes.new_tensor(sample.img_shape[1::-1])),
                scores=(found.scores * chance.gather(1, found.labels[:, None])[:, 0]).sqrt(),
                points=points,
            )
            settings = rescale, self.test_cfg, head.converter
            results.append(postprocess.final_detections(found, sample, *settings))
        return results
