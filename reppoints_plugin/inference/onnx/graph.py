"""A whole detector, from an image's bytes to its detections, in a form that ONNX can trace."""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
import torchvision
from mmcv.ops import DeformConv2dPack
from torch import Tensor, nn
from torch.nn import functional as F

from ...head import postprocess
from ...head.boxes import large_enough
from ...head.rotated_nms import rotated_nms
from ...ops.deform_conv import deform_conv2d


class WholeDetector(nn.Module):
    """Resizes, normalises, pads, detects, maps back and suppresses, as the test pipeline does."""

    def __init__(self, detector: Any, scale: Sequence[int], keep_ratio: bool) -> None:
        super().__init__()
        self.detector = copy.deepcopy(detector)
        self.scale, self.keep_ratio = scale, keep_ratio
        for layer in self.detector.modules():
            if isinstance(layer, DeformConv2dPack):  # mmcv would export an operator of its own
                layer.forward = partial(_deformable_pack, layer)

    def forward(
        self, image: Tensor, score_thr: Tensor, iou: Tensor, max_per_img: Tensor, nms_pre: Any
    ) -> tuple[Tensor, ...]:
        """Turn (H, W, 3) RGB bytes into boxes, scores, labels, points, initial points and cells.

        An oriented model adds corners. The other arguments are those of `Limits`, each as a tensor
        of one value.
        """
        head, settings = self.detector.bbox_head, self.detector.bbox_head.test_cfg
        original = torch._shape_as_tensor(image)[:2].flip(0)  # (width, height)
        size = self._resized(original)
        first = head.first_pass(self.detector.extract_feat(self._network_input(image, size)))
        sizes, step = size.float()[None], self.detector.data_preprocessor.pad_size_divisor
        padded = (sizes / step).ceil() * step
        found = head.candidates(first, sizes, padded, nms_pre[0], score_thr).at(0)
        found = postprocess.rescaled(found, size.float() / original.float())
        fields = postprocess.result_fields(found, original.float(), head.converter)

        usable = large_enough(fields["bboxes"], settings.min_bbox_size)
        scores = torch.where(usable, found.scores, -1.0)
        groups = found.labels * (0 if settings.nms.get("class_agnostic") else 1)
        if "corners" in fields:
            inds = (scores > score_thr).nonzero()[:, 0]
            chosen = fields["corners"][inds], scores[inds], groups[inds]
            kept = inds[rotated_nms(*chosen, iou, max_per_img)]
        else:
            apart = (found.bboxes + groups[:, None] * (found.bboxes.max() + 1))[None]
            kept = _Suppress.apply(apart, scores[None, None], max_per_img, iou, score_thr)[:, 2]
        return tuple(values[kept] for values in fields.values())

    def _resized(self, original: Tensor) -> Tensor:
        """The (width, height) that mmcv's Resize gives."""
        if not self.keep_ratio:
            return torch.tensor(self.scale)
        sides = original.double()
        factor = torch.minimum(max(self.scale) / sides.max(), min(self.scale) / sides.min())
        return (sides * factor + 0.5).long().clamp(min=1)

    def _network_input(self, image: Tensor, size: Tensor) -> Tensor:
        settings = self.detector.data_preprocessor
        pixels = image.permute(2, 0, 1)[None].float()
        target: Any = (size[1], size[0])  # tensors, so that the sizes stay in the graph
        pixels = F.interpolate(pixels, target, mode="bilinear").round()
        if not settings._channel_conversion:  # the pipeline's images are BGR
            pixels = pixels.flip(1)
        if settings._enable_normalize:
            pixels = (pixels - settings.mean) / settings.std
        step = settings.pad_size_divisor
        missing = (step - size % step) % step
        padding: Any = (0, missing[0], 0, missing[1])
        return F.pad(pixels, padding, value=settings.pad_value)


def _deformable_pack(layer: Any, maps: Tensor) -> Tensor:
    geometry = layer.stride, layer.padding, layer.dilation
    return deform_conv2d(maps, layer.conv_offset(maps), layer.weight, *geometry)


class _Suppress(torch.autograd.Function):
    """ONNX's NonMaxSuppression, for one image and one class: rows of (0, 0, index)."""

    @staticmethod
    def forward(
        ctx: Any, boxes: Tensor, scores: Tensor, limit: Tensor, overlap: Tensor, floor: Tensor
    ) -> Tensor:
        kept = torchvision.ops.nms(boxes[0], scores[0, 0], float(overlap))
        return F.pad(kept[scores[0, 0, kept] > floor][: int(limit), None], (2, 0))

    @staticmethod
    def symbolic(graph: Any, *inputs: Any) -> Any:
        return graph.op("NonMaxSuppression", *inputs)
