"""The adapter between mmdet's detectors and the head's parts."""

import warnings
from collections.abc import Sequence
from typing import Any

import torch
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import get_box_tensor
from mmengine.config import ConfigDict
from mmengine.structures import InstanceData
from torch import Tensor, nn

from ..errors import UserError
from ..registry import MODELS
from . import postprocess
from .converters import CONVERTERS, moment_boxes, scale_gradient
from .criterion import Criterion
from .network import RepPointsNetwork
from .point_sets import FirstPass, Objects

_FOCAL = dict(type="FocalLoss", use_sigmoid=True, gamma=2.0, alpha=0.25, loss_weight=1.0)
_INIT_BOX = dict(type="SmoothL1Loss", beta=1 / 9, loss_weight=0.5)
_REFINE_BOX = dict(type="SmoothL1Loss", beta=1 / 9, loss_weight=1.0)
_WEIGHTS = dict(
    type="Normal",
    layer="Conv2d",
    std=0.01,
    override=dict(type="Normal", name="reppoints_cls_out", std=0.01, bias_prob=0.01),
)
# mmdet's head inherits these arguments from its base class, and never reads them.
_INERT = {"strides", "dcn_on_last_conv", "conv_bias", "loss_bbox", "bbox_coder"}


@MODELS.register_module()
class RepPointsHead(RepPointsNetwork):
    """RepPoints (Yang et al., 2019) and RepPoints v2 (Chen et al., 2020).

    It takes the arguments of mmdet's head and has the same state-dict keys. It adds three:

    Args:
        residual_towers: give each tower layer a shortcut, which makes short runs learn far more.
        verification: add v2's corner and foreground tasks. Needs `transform_method='exact_minmax'`.
        backend: the deformable layers' arithmetic: 'auto', 'gather' or 'mmcv'.
    """

    def __init__(
        self,
        num_classes: int,
        in_channels: int,
        point_feat_channels: int = 256,
        num_points: int = 9,
        gradient_mul: float = 0.1,
        point_strides: Sequence[int] = (8, 16, 32, 64, 128),
        point_base_scale: float = 4,
        loss_cls: dict = _FOCAL,
        loss_bbox_init: dict = _INIT_BOX,
        loss_bbox_refine: dict = _REFINE_BOX,
        use_grid_points: bool = False,
        center_init: bool = True,
        transform_method: str = "moment",
        moment_mul: float = 0.01,
        init_cfg: Any = _WEIGHTS,
        *,
        feat_channels: int = 256,
        stacked_convs: int = 4,
        conv_cfg: dict | None = None,
        norm_cfg: dict | None = None,
        train_cfg: dict | None = None,
        test_cfg: dict | None = None,
        residual_towers: bool = False,
        verification: bool = False,
        backend: str = "auto",
        **inert: Any,
    ) -> None:
        if unknown := set(inert) - _INERT:
            raise UserError(f"RepPointsHead has no argument {sorted(unknown)}. Check the spelling.")
        if inert:
            warnings.warn(f"RepPointsHead ignores {sorted(inert)}, as mmdet's does.", stacklevel=2)
        _check_converter(transform_method, num_points, use_grid_points, verification)
        class_loss = MODELS.build(loss_cls)
        self.use_sigmoid_cls = getattr(class_loss, "use_sigmoid", True)
        super().__init__(
            num_classes=num_classes,
            num_logits=num_classes + (not self.use_sigmoid_cls),
            in_channels=in_channels,
            feat_channels=feat_channels,
            point_feat_channels=point_feat_channels,
            stacked_convs=stacked_convs,
            residual_towers=residual_towers,
            num_points=num_points,
            gradient_mul=gradient_mul,
            point_strides=point_strides,
            point_base_scale=point_base_scale,
            use_grid_points=use_grid_points,
            center_init=center_init,
            verification=verification,
            backend=backend,
            conv_cfg=conv_cfg,
            norm_cfg=norm_cfg,
            init_cfg=init_cfg,
        )
        self.transform_method = transform_method
        self.moment_mul = moment_mul
        if transform_method == "moment":
            self.moment_transfer = nn.Parameter(torch.zeros(2))
        postprocess.check_test_cfg(test_cfg or {})
        self.test_cfg = ConfigDict({**postprocess.TEST_DEFAULTS, **(test_cfg or {})})
        self.criterion = None
        if train_cfg:
            losses = class_loss, MODELS.build(loss_bbox_init), MODELS.build(loss_bbox_refine)
            self.criterion = Criterion(train_cfg, *losses, num_classes, point_base_scale)

    def to_boxes(self, points: Tensor) -> Tensor:
        """Convert point sets (..., K, 2) to boxes (..., 4)."""
        if self.transform_method == "moment":
            return moment_boxes(points, scale_gradient(self.moment_transfer, self.moment_mul))
        return CONVERTERS[self.transform_method](points)

    def mirror(self, points: Tensor, width: float) -> Tensor:
        """Flip point sets (..., K, 2) across an image, so that they convert to the flipped box."""
        x, y = width - points[..., 0], points[..., 1]
        if self.transform_method == "exact_minmax":
            x = torch.cat([x[..., :2].flip(-1), x[..., 2:]], dim=-1)
        return torch.stack([x, y], dim=-1)

    def loss(
        self, x: Sequence[Tensor], batch_data_samples: list[DetDataSample]
    ) -> dict[str, Tensor]:
        """Give the losses of a batch."""
        return self.loss_from(self.look(x, batch_data_samples), batch_data_samples)

    def predict(
        self, x: Sequence[Tensor], batch_data_samples: list[DetDataSample], rescale: bool = False
    ) -> list[InstanceData]:
        """Give each image's detections, with the fields of `Candidates`."""
        return self.predict_from(self.look(x, batch_data_samples), batch_data_samples, rescale)

    def look(self, x: Sequence[Tensor], samples: list[DetDataSample]) -> FirstPass:
        """Run the first pass, which can then serve both `loss_from` and `predict_from`."""
        shapes = [sample.get("batch_input_shape") or _pad_shape(sample) for sample in samples]
        _check_strides(x, self.point_strides, [max(shape[k] for shape in shapes) for k in (0, 1)])
        return self.first_pass(x)

    def loss_from(self, first: FirstPass, samples: list[DetDataSample]) -> dict[str, Tensor]:
        """Give the losses of a first pass."""
        if self.criterion is None:
            raise UserError("The model has no train_cfg, so it has no loss. Set model.train_cfg.")
        with torch.autocast(first.logits.device.type, enabled=False):
            return self.criterion(first, [_objects(sample) for sample in samples], self.to_boxes)

    def predict_from(
        self, first: FirstPass, samples: list[DetDataSample], rescale: bool = False
    ) -> list[InstanceData]:
        """Give the detections of a first pass."""
        chosen = []
        for logits, sample in zip(first.logits, samples, strict=True):
            own, index = first.grid.within(_pad_shape(sample))
            scores = self.scores(logits[index])
            cells, labels, scores = postprocess.best_pairs(
                scores, own.levels, self.test_cfg.nms_pre
            )
            passed = scores > self.test_cfg.score_thr
            chosen.append((index[cells[passed]], labels[passed], scores[passed]))
        count = len(first.grid.centres)
        where = torch.cat([pairs[0] + image * count for image, pairs in enumerate(chosen)])
        where, repeats = where.unique(return_inverse=True)  # a cell may serve several classes
        points = first.refine(where)[repeats].split([len(pairs[0]) for pairs in chosen])

        results = []
        for image, sample in enumerate(samples):
            size = first.logits.new_tensor(sample.img_shape[1::-1])
            found = postprocess.decode(
                first, image, chosen[image], points[image], self.to_boxes, size
            )
            if rescale:
                found = postprocess.rescaled(found, size.new_tensor(sample.scale_factor))
            results.append(postprocess.suppress(InstanceData(**found._asdict()), self.test_cfg))
        return results

    def scores(self, logits: Tensor) -> Tensor:
        """Turn logits into one score for each class."""
        return logits.sigmoid() if self.use_sigmoid_cls else logits.softmax(dim=-1)[..., :-1]


def _pad_shape(sample: DetDataSample) -> Sequence[int]:
    # mmdet's preprocessor sets it. A sample made by hand may have only its image's size.
    return sample.get("pad_shape") or sample.img_shape


def _objects(sample: DetDataSample) -> Objects:
    boxes = get_box_tensor(sample.gt_instances.bboxes)
    ignored = sample.get("ignored_instances")
    crowds = get_box_tensor(ignored.bboxes) if ignored else boxes[:0]
    return Objects(boxes, sample.gt_instances.labels, crowds, _pad_shape(sample))


def _check_converter(method: str, points: int, on_grid: bool, verification: bool) -> None:
    if method != "moment" and method not in CONVERTERS:
        names = ", ".join(["moment", *CONVERTERS])
        raise UserError(f"transform_method={method!r} is unknown. Use one of {names}.")
    if on_grid and method != "minmax":
        raise UserError(f"use_grid_points needs transform_method='minmax', not {method!r}.")
    if verification and method != "exact_minmax":
        raise UserError(f"verification needs transform_method='exact_minmax', not {method!r}.")
    if points == 1 and (on_grid or method in ("moment", "exact_minmax")):
        raise UserError(f"One point gives {method!r} no box. Set num_points to 9 or more.")


def _check_strides(maps: Sequence[Tensor], strides: Sequence[int], shape: Sequence[int]) -> None:
    sizes = [tuple(level.shape[2:]) for level in maps]
    if len(sizes) != len(strides) or any(
        abs(cells - pixels / stride) > 1
        for size, stride in zip(sizes, strides, strict=True)
        for cells, pixels in zip(size, shape, strict=True)
    ):
        found = [round(max(shape) / max(size)) for size in sizes]
        raise UserError(
            f"point_strides is {list(strides)}, but a {shape[0]}x{shape[1]} input gives maps of "
            f"{sizes}, whose strides are about {found}. Set point_strides to match the neck."
        )
