"""Test-time augmentation: one NMS over all scales and flips, which then vote on each box."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import bbox_flip
from mmengine.config import Config
from mmengine.model import BaseTTAModel
from mmengine.structures import InstanceData
from torch import nn

from ..config.parts import is_type
from ..errors import UserError
from ..head.head import RepPointsHead
from ..head.point_sets import Candidates
from ..head.postprocess import result_fields, suppress
from ..settings import Settings
from .adapters import final_test_cfg, from_instances, to_instances
from .merge import vote

DEFAULT_FACTORS = (0.75, 1.0, 1.25)
# Candidates vote from this score up, so that no score depends on the threshold for the results.
_VOTE_THR = 0.01


class TTAModel(BaseTTAModel):
    """Runs a detector on each view that `tta_pipeline` makes, and merges the results.

    It changes `module`, which then gives candidates without NMS.
    """

    def __init__(self, module: nn.Module) -> None:
        if not isinstance(getattr(module, "bbox_head", None), RepPointsHead):
            raise UserError("--tta needs a model with reppoints_plugin.RepPointsHead. Remove it.")
        super().__init__(module)
        self.final_test_cfg = deepcopy(final_test_cfg(self.module))
        final_test_cfg(self.module).update(nms=None, score_thr=_VOTE_THR)

    def merge_preds(self, data_samples_list: list[list[DetDataSample]]) -> list[DetDataSample]:
        """Turn each image's views into one sample: its first, with the merged detections."""
        for views in data_samples_list:
            candidates = [self._unflipped(view) for view in views]
            found = suppress(InstanceData.cat(candidates), self.final_test_cfg)
            if self.final_test_cfg.nms and len(found):
                found = self._voted(found, candidates, views[0].ori_shape)
            kept = found.scores > self.final_test_cfg.score_thr
            views[0].pred_instances = found[kept.numpy(force=True)]  # a tensor mask fails on MPS
        return [views[0] for views in data_samples_list]

    def _voted(
        self, found: InstanceData, views: list[InstanceData], shape: Sequence[int]
    ) -> InstanceData:
        def to_boxes(points: np.ndarray) -> np.ndarray:
            boxes = self.module.bbox_head.to_boxes(found.points.new_tensor(points))
            return boxes.numpy(force=True)

        iou_thr = self.final_test_cfg.nms.get("iou_threshold", 0.5)
        kept, *candidates = map(from_instances, [found, *views])
        return to_instances(vote(kept, candidates, iou_thr, to_boxes, (shape[1], shape[0])))

    def _unflipped(self, view: DetDataSample) -> InstanceData:
        """The view's candidates in the original image. The detector has undone the resizing."""
        found = view.pred_instances
        if not view.flip:
            return found
        width, converter = view.ori_shape[1], self.module.bbox_head.converter
        cells = found.cells.clone()
        cells[:, 0] = width - cells[:, 0]
        mirrored = Candidates(
            scores=found.scores,
            labels=found.labels,
            bboxes=bbox_flip(found.bboxes, view.ori_shape, "horizontal"),
            points=converter.mirror(found.points, width),
            initial_points=converter.mirror(found.initial_points, width),
            cells=cells,
        )
        size = cells.new_tensor(view.ori_shape[1::-1])
        return InstanceData(**result_fields(mirrored, size, converter))


def tta_pipeline(
    steps: list[dict[str, Any]], config: Config, settings: Settings
) -> list[dict[str, Any]]:
    """Make a test pipeline give a view at each scale, and a flipped one if training used flips."""
    resizes = [i for i, step in enumerate(steps) if is_type(step, "Resize") and step.get("scale")]
    if len(resizes) != 1:
        raise UserError(
            f"{config.filename or 'the config'}: test-time augmentation needs exactly one Resize "
            f"with a scale in the test pipeline, and there are {len(resizes)}. "
            "Change the pipeline, or test without --tta."
        )
    before, (resize, *after) = steps[: resizes[0]], steps[resizes[0] :]
    if "meta_keys" in after[-1]:
        after[-1] = {**after[-1], "meta_keys": (*after[-1]["meta_keys"], "flip")}
    flip_probs = (0.0, 1.0) if settings.flip else (0.0,)
    choices = [
        [{**resize, "scale": scale} for scale in _scales(config, resize["scale"])],
        # Unflipped first: the merged result has that view's metadata.
        [dict(type="mmdet.RandomFlip", prob=prob) for prob in flip_probs],
        *([step] for step in after),
    ]
    return [*before, dict(type="TestTimeAug", transforms=choices)]


def _scales(config: Config, test_scale: int | Sequence[int]) -> list[tuple[int, ...]]:
    scales = config.get("tta_scales")
    if scales is None:
        sides = (test_scale, test_scale) if isinstance(test_scale, int) else test_scale
        return [tuple(round(side * factor) for side in sides) for factor in DEFAULT_FACTORS]
    if not (isinstance(scales, list | tuple) and scales and all(map(_is_size, scales))):
        raise UserError(
            f"{config.filename or 'the config'}: tta_scales is {scales!r}. Give a list of "
            "(long side, short side) pairs in pixels, such as [(1333, 600), (1333, 800)]."
        )
    return [tuple(scale) for scale in scales]


def _is_size(scale: object) -> bool:
    return (
        isinstance(scale, list | tuple)
        and len(scale) == 2
        and all(isinstance(side, int) and side > 0 for side in scale)
    )
