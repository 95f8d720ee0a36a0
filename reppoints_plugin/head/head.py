"""The adapter between mmdet's detectors and the head's parts."""

import inspect
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from mmdet.structures import DetDataSample
from mmengine.config import ConfigDict
from mmengine.structures import InstanceData
from torch import Tensor, nn

from ..errors import UserError
from ..ops.devices import autocast, autocast_dtype
from ..registry import MODELS
from . import postprocess
from .batching import may_count, select, take
from .boxes import clip_boxes, hull
from .converters import CONVERTERS, Converter
from .criterion import Criterion, SparseClasses
from .losses import OrientedLoss
from .network import RepPointsNetwork, scale_gradient
from .point_sets import Candidates, FirstPass
from .targets import Targets, image_sizes, pad_sizes, pad_targets
from .verification.joint import snap_corners

_FOCAL = dict(type="FocalLoss", use_sigmoid=True, gamma=2.0, alpha=0.25, loss_weight=1.0)
_INIT_BOX = dict(type="SmoothL1Loss", beta=1 / 9, loss_weight=0.5)
_REFINE_BOX = dict(type="SmoothL1Loss", beta=1 / 9, loss_weight=1.0)
ORIENTED_FIX = "For oriented boxes, use a config such as reppoints-tiny_r18 or reppoints_r50."
# mmdet's head inherits these arguments from its base class, and never reads them.
_INERT = {"strides", "dcn_on_last_conv", "conv_bias", "loss_bbox", "bbox_coder"}


@MODELS.register_module()
class RepPointsHead(RepPointsNetwork):
    """RepPoints (Yang et al., 2019) and RepPoints v2 (Chen et al., 2020).

    It takes the arguments of mmdet's head and has the same state-dict keys. Those of its `layers`
    are in `RepPointsNetwork`.
    """

    def __init__(
        self,
        num_classes: int,
        in_channels: int,
        *,
        loss_cls: dict = _FOCAL,
        loss_bbox_init: dict = _INIT_BOX,
        loss_bbox_refine: dict = _REFINE_BOX,
        transform_method: str = "moment",
        moment_mul: float = 0.01,
        train_cfg: dict | None = None,
        test_cfg: dict | None = None,
        **layers: Any,
    ) -> None:
        if inert := sorted(_INERT & layers.keys()):
            warnings.warn(f"RepPointsHead ignores {inert}, as mmdet's does.", stacklevel=2)
        layers = {name: value for name, value in layers.items() if name not in _INERT}
        if unknown := layers.keys() - inspect.signature(RepPointsNetwork).parameters.keys():
            raise UserError(f"RepPointsHead has no argument {sorted(unknown)}. Check the spelling.")
        class_loss = MODELS.build(loss_cls)
        self.use_sigmoid_cls = getattr(class_loss, "use_sigmoid", True)
        num_logits = num_classes if self.use_sigmoid_cls else num_classes + 1
        super().__init__(num_classes, num_logits, in_channels, **layers)
        self.transform_method = transform_method
        self.moment_mul = moment_mul
        self._check_converter()
        for name, values in self.converter.parameters.items():  # where mmdet's keys have them
            self.register_parameter(name, nn.Parameter(torch.tensor(values)))
        postprocess.check_test_cfg(test_cfg or {})
        self.test_cfg = ConfigDict({**postprocess.TEST_DEFAULTS, **(test_cfg or {})})
        if self.converter.oriented and (self.test_cfg.nms or {}).get("type") == "soft_nms":
            raise UserError("Oriented boxes have no Soft-NMS. Set model.test_cfg.nms.type='nms'.")
        self.criterion = None
        if train_cfg:
            losses = class_loss, MODELS.build(loss_bbox_init), MODELS.build(loss_bbox_refine)
            if any(isinstance(x, OrientedLoss) != self.converter.oriented for x in losses[1:]):
                raise UserError(
                    "The box losses do not fit transform_method. If it is 'oriented', both must be "
                    "reppoints_plugin.OrientedLoss. Otherwise, use other losses. To train oriented "
                    "boxes, add --oriented, which sets transform_method and both losses."
                )
            self.criterion = Criterion(train_cfg, *losses, num_classes, self.point_base_scale)

    def _check_converter(self) -> None:
        method = self.transform_method
        if method not in CONVERTERS:
            names = ", ".join(CONVERTERS)
            raise UserError(f"transform_method={method!r} is unknown. Use one of {names}.")
        if self.use_grid_points and not self.converter.encloses_points:
            raise UserError(f"use_grid_points needs transform_method='minmax', not {method!r}.")
        if self.verification and self.converter.oriented:
            raise UserError(f"RepPoints v2 supports only upright boxes. {ORIENTED_FIX}")
        if self.verification and not self.converter.corner_points:
            raise UserError(f"verification needs transform_method='exact_minmax', not {method!r}.")
        if self.num_points == 1 and (self.use_grid_points or self.converter.needs_spread):
            raise UserError(f"{method!r} cannot compute a box from one point. Set num_points=9.")

    @property
    def converter(self) -> Converter:
        """The converter that `transform_method` names."""
        return CONVERTERS[self.transform_method]

    def to_boxes(self, points: Tensor) -> Tensor:
        """Convert point sets (..., K, 2) to boxes: upright (..., 4) or oriented (..., 8)."""
        learned = [getattr(self, name) for name in self.converter.parameters]
        slowed = [scale_gradient(parameter, self.moment_mul) for parameter in learned]
        return self.converter.to_boxes(points, *slowed)

    def loss(
        self, x: Sequence[Tensor], batch_data_samples: list[DetDataSample]
    ) -> dict[str, Tensor]:
        """Give the losses of a batch."""
        self.check_strides(x, _batch_shape(batch_data_samples))
        return self.loss_from(self.first_pass(x), pad_targets(batch_data_samples))

    def predict(
        self, x: Sequence[Tensor], batch_data_samples: list[DetDataSample], rescale: bool = False
    ) -> list[InstanceData]:
        """Give each image's detections, with the fields of `Candidates`."""
        self.check_strides(x, _batch_shape(batch_data_samples))
        return self.predict_from(self.first_pass(x), batch_data_samples, rescale)

    def loss_from(self, first: FirstPass, targets: Targets) -> dict[str, Tensor]:
        """Give the losses of a first pass."""
        if self.criterion is None:
            raise UserError("The model has no train_cfg, so it has no loss. Set model.train_cfg.")
        device = first.logits.device
        # On a GPU, refining may cover every cell, so it keeps the precision of the first pass.
        mixed = None if device.type == "cpu" else autocast_dtype(device)

        refine, classify = (
            autocast(device, mixed is not None, mixed)(layers)
            for layers in (self.refine, self.classify)
        )
        sparse = None
        if self.sparse:
            cells = self._best_cells(first, targets.pad_sizes, self.test_cfg.nms_pre)
            sparse = SparseClasses(cells, classify)
        with autocast(device, enabled=False):
            return self.criterion(first, targets, refine, self.to_boxes, sparse)

    def predict_from(
        self, first: FirstPass, samples: list[DetDataSample], rescale: bool = False
    ) -> list[InstanceData]:
        """Give the detections of a first pass."""
        sizes = image_sizes(samples, first.logits.device), pad_sizes(samples, first.logits.device)
        found = self.candidates(first, *sizes, self.test_cfg.nms_pre, self.test_cfg.score_thr)
        return self.detections(found, samples, rescale)

    def candidates(
        self,
        first: FirstPass,
        sizes: Tensor,
        padded_sizes: Tensor,
        nms_pre: int,
        score_thr: float | Tensor,
    ) -> Candidates:
        """Refine each level's best pairs of cell and class, and give them as (B, M, ...).

        The sizes (B, 2) are each image's (width, height), without and with its own padding. The
        result has every pair above `score_thr`, and others, so that M > 0 is the same for all.
        """
        grid, (images, count) = first.grid, first.logits.shape[:2]
        first_cells = torch.arange(images, device=sizes.device)[:, None] * count
        logits, own_cells, levels = first.logits, grid.within(padded_sizes), grid.levels
        if self.sparse:  # its chosen cells stand in for all cells, as one level
            chosen = self._best_cells(first, padded_sizes, nms_pre)
            inds = (first_cells + chosen).flatten()
            logits = self.classify(first, inds).view(images, -1, logits.shape[2])
            own_cells, levels = own_cells.gather(1, chosen), [slice(0, None)]
        scores = torch.where(own_cells[..., None], self.scores(logits), -1)
        pairs = postprocess.best_pairs(scores, levels, nms_pre)
        if may_count(scores):
            pairs = pairs.gather(1, select(scores.flatten(1).gather(1, pairs) > score_thr))
        cells, labels = pairs // scores.shape[2], pairs % scores.shape[2]

        shape = images, -1, self.num_points, 2
        if self.sparse:  # at the same cells, an exported graph reads the features only once
            points, cells = take(self.refine(first, inds).view(shape), cells), take(chosen, cells)
        else:
            points = self.refine(first, (first_cells + cells).flatten()).view(shape)
        if first.evidence is not None:
            points = snap_corners(points, cells, first.evidence, grid, sizes)
        boxes = clip_boxes(hull(self.to_boxes(points)), sizes[:, None])
        initial = grid.to_pixels(take(first.offsets, cells), cells)
        scores = scores.flatten(1).gather(1, pairs)
        return Candidates(boxes, scores, labels, points, initial, grid.centres[cells])

    def detections(
        self, found: Candidates, samples: list[DetDataSample], rescale: bool
    ) -> list[InstanceData]:
        """Keep the best of each image's candidates."""
        settings = rescale, self.test_cfg, self.converter
        return [
            postprocess.final_detections(found.at(image), sample, *settings)
            for image, sample in enumerate(samples)
        ]

    def scores(self, logits: Tensor) -> Tensor:
        """Turn logits into one score for each class."""
        return logits.sigmoid() if self.use_sigmoid_cls else logits.softmax(dim=-1)[..., :-1]

    def _best_cells(self, first: FirstPass, padded_sizes: Tensor, nms_pre: int) -> Tensor:
        best = self.scores(first.logits.detach()).amax(dim=2)
        best = torch.where(first.grid.within(padded_sizes), best, -1)
        return postprocess.best_cells(best, first.grid, nms_pre)

    def check_strides(self, maps: Sequence[Tensor], shape: Sequence[int]) -> None:
        """Refuse maps that `point_strides` does not describe, for an input of (height, width)."""
        sizes, strides = [tuple(level.shape[2:]) for level in maps], self.point_strides
        if len(sizes) != len(strides) or any(
            abs(cells - pixels / stride) > 1
            for size, stride in zip(sizes, strides, strict=True)
            for cells, pixels in zip(size, shape, strict=True)
        ):
            found = [round(max(shape) / max(size)) for size in sizes]
            raise UserError(
                f"point_strides is {list(strides)}, but a {shape[0]}x{shape[1]} input gives maps "
                f"of {sizes}, whose strides are about {found}. Set point_strides to match the neck."
            )


def _batch_shape(samples: list[DetDataSample]) -> list[int]:
    shapes = [s.get("batch_input_shape") or s.get("pad_shape") or s.img_shape for s in samples]
    return [max(shape[axis] for shape in shapes) for axis in (0, 1)]
