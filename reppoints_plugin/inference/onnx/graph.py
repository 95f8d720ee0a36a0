"""A whole detector, from an image's bytes to its detections, in a form that ONNX can trace."""

import copy
from functools import partial
from typing import Any

import torch
from mmcv.ops import DeformConv2dPack
from torch import Tensor, nn
from torch.nn import functional as F

from ...head import postprocess
from ...head.boxes import large_enough
from ...head.rotated_nms import rotated_nms
from ...ops.deform_conv import deform_conv2d
from .resizing import Resizing


class WholeDetector(nn.Module):
    """Resizes, normalises and pads an image as the test pipeline does, then detects and runs NMS.

    With a `shape`, the graph is only for images of that width and height.
    """

    def __init__(self, detector: Any, resizing: Resizing, shape: tuple[int, int] | None) -> None:
        super().__init__()
        self.detector = copy.deepcopy(detector)
        self.resizing, self.shape = resizing, shape
        for layer in self.detector.modules():
            if isinstance(layer, DeformConv2dPack):  # mmcv would export an operator of its own
                layer.forward = partial(_deformable_pack, layer)

    def forward(
        self,
        image: Tensor,
        image_shape: Tensor,
        score_thr: Tensor,
        iou: Tensor,
        max_per_img: Tensor,
        nms_pre: Any,
    ) -> tuple[Tensor, ...]:
        """Turn (H, W, 3) RGB bytes into boxes, scores, labels, points, initial points and cells.

        An oriented model adds corners. The results are in the pixels of an image of `image_shape`.
        The other arguments are those of `Limits`, each as a tensor of one value.
        """
        head, settings = self.detector.bbox_head, self.detector.bbox_head.test_cfg
        size, step = self._resized(image), self.detector.data_preprocessor.pad_size_divisor
        padded = _divide(size + (step - 1), step) * step
        first = head.first_pass(
            self.detector.extract_feat(self._network_input(image, size, padded))
        )
        sizes = size.float()[None], padded.float()[None]
        found = head.candidates(first, *sizes, nms_pre[0], score_thr).at(0)
        original = image_shape[torch.tensor([1, 0])].float()
        factor = size.float() / original
        fields = postprocess.result_fields(
            postprocess.rescaled(found, factor), original, head.converter
        )

        scores = found.scores
        if settings.min_bbox_size >= 0:
            scores = torch.where(large_enough(fields["bboxes"], settings.min_bbox_size), scores, -1)
        count = 1 if settings.nms.get("class_agnostic") else head.num_classes
        groups = found.labels if count > 1 else torch.zeros_like(found.labels)
        if "corners" in fields:
            inds = (scores > score_thr).nonzero()[:, 0]
            chosen = fields["corners"][inds], scores[inds], groups[inds]
            kept = inds[rotated_nms(*chosen, iou, max_per_img)]
            return tuple(values[kept] for values in fields.values())
        # Each class gets its own row of scores. The usual way, which moves the boxes of each class
        # far apart, would lose their precision in a file that is converted to fp16.
        rows = torch.where(groups == torch.arange(count)[:, None], scores, -1)
        kept = _NMS.apply(found.bboxes[None], rows[None], max_per_img, iou, score_thr)[:, 2]
        kept = kept[scores[kept].sort(descending=True).indices[: max_per_img[0]]]
        return tuple(postprocess.rescaled(found.at(kept), factor))  # it is cheaper after NMS

    def _resized(self, image: Tensor) -> Tensor:
        """The (width, height) that `Resizing.size_of` gives, for an image of any size."""
        if self.shape or not self.resizing.keep_ratio:
            return torch.tensor(self.resizing.size_of(*self.shape or self.resizing.scale))
        # Only integers are used, since a runtime may compute all floats in half precision.
        sides = torch._shape_as_tensor(image)[torch.tensor([1, 0])]
        long, short = max(self.resizing.scale), min(self.resizing.scale)
        by_long, by_short = (
            _divide(2 * target * sides + side, 2 * side)
            for target, side in ((long, sides.max()), (short, sides.min()))
        )
        return torch.minimum(by_long, by_short).maximum(torch.tensor(1))

    def _network_input(self, image: Tensor, size: Tensor, padded: Tensor) -> Tensor:
        settings = self.detector.data_preprocessor
        pixels = image[None].permute(0, 3, 1, 2)  # OpenVINO does this without a copy
        if not settings._channel_conversion:  # the pipeline's images are BGR
            pixels = pixels.flip(1)
        target: Any = (size[1], size[0])  # tensors, so that the sizes stay in the graph
        pixels = pixels.float()
        if not self.shape or self.shape != self.resizing.size_of(*self.shape):
            pixels = F.interpolate(pixels, target, mode="bilinear")
        if settings._enable_normalize:  # one pass over the image, in place of two
            mean, variance = settings.mean.flatten(), settings.std.flatten() ** 2
            pixels = F.batch_norm(pixels, mean, variance, torch.ones(3), torch.zeros(3))
        padding: Any = (0, (padded - size)[0], 0, (padded - size)[1])
        return F.pad(pixels, padding, value=settings.pad_value)


def _divide(dividend: Tensor, divisor: Tensor | int) -> Tensor:
    """Divide positive integers. `//` would add nodes for the signs to the graph."""
    return torch.div(dividend, divisor, rounding_mode="trunc")


def _deformable_pack(layer: Any, maps: Tensor) -> Tensor:
    geometry = layer.stride, layer.padding, layer.dilation
    return deform_conv2d(maps, layer.conv_offset(maps), layer.weight, *geometry)


class _NMS(torch.autograd.Function):
    """ONNX's NonMaxSuppression for one image. It gives rows of (image, class, box index)."""

    @staticmethod
    def forward(ctx: Any, boxes: Tensor, scores: Tensor, *limits: Tensor) -> Tensor:
        # A trace needs only the type and the number of axes of the result.
        return torch.zeros(1, 3, dtype=torch.long)

    @staticmethod
    def symbolic(graph: Any, *inputs: Any) -> Any:
        return graph.op("NonMaxSuppression", *inputs)
