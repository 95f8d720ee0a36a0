"""From predictions to detections that keep their points."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from mmcv.ops import batched_nms
from mmengine.structures import InstanceData
from torch import Tensor

from ..errors import UserError
from .converters import Converter
from .point_sets import Candidates, FirstPass
from .verification.joint import snap_corners

TEST_DEFAULTS: dict[str, Any] = dict(
    nms_pre=1000,
    min_bbox_size=-1,
    score_thr=0.05,
    nms=dict(type="nms", iou_threshold=0.5),
    max_per_img=100,
)


def check_test_cfg(test_cfg: Mapping[str, Any]) -> None:
    """Refuse settings that would be ignored."""
    if unknown := set(test_cfg) - set(TEST_DEFAULTS):
        raise UserError(f"test_cfg has {sorted(unknown)}. It takes {', '.join(TEST_DEFAULTS)}.")
    kind = (test_cfg.get("nms") or {}).get("type", "nms")
    if kind not in ("nms", "soft_nms"):
        raise UserError(f"test_cfg.nms.type={kind!r} is unknown. Use 'nms' or 'soft_nms'.")


def best_pairs(scores: Tensor, levels: list[slice], nms_pre: int) -> tuple[Tensor, Tensor, Tensor]:
    """Give the cells, classes and values of each level's `nms_pre` best scores (N, C)."""
    classes, chosen = scores.shape[1], []
    for level in levels:
        flat = scores[level].flatten()
        # The length of a slice, unlike `min`, follows the input in an exported graph.
        count = (flat[:nms_pre] if nms_pre > 0 else flat).shape[0]
        chosen.append(flat.topk(count).indices + level.start * classes)
    pairs = torch.cat(chosen)
    return pairs // classes, pairs % classes, scores.flatten()[pairs]


def decode(
    first: FirstPass,
    image: int,
    pairs: tuple[Tensor, Tensor, Tensor],
    points: Tensor,
    to_boxes: Converter,
    size: Tensor,
) -> Candidates:
    """Turn one image's chosen (cells, classes, scores) and their refined points into boxes.

    `size` is the image's (width, height) without padding.
    """
    cells, labels, scores = pairs
    if first.evidence is not None:
        points = snap_corners(points, cells, first.evidence, image, first.grid, size)
    boxes = clipped(to_boxes(points), size)
    initial, centres = first.initial[image][cells], first.grid.centres[cells]
    return Candidates(boxes, scores, labels, points, initial, centres)


def clipped(boxes: Tensor, size: Tensor) -> Tensor:
    """Clip boxes (M, 4) to an image of `size` (width, height)."""
    return boxes.clamp(min=0).minimum(size.repeat(2))


def rescaled(found: Candidates, scale_factor: Tensor) -> Candidates:
    """Undo a resize by (x, y) factors."""
    factor = 1 / scale_factor
    return found._replace(
        bboxes=found.bboxes * factor.repeat(2),
        points=found.points * factor,
        initial_points=found.initial_points * factor,
        cells=found.cells * factor,
    )


def large_enough(boxes: Tensor, min_size: float) -> Tensor:
    """Which boxes (M, 4) are wider and higher than `min_size`; all, if that is negative."""
    shorter_side = (boxes[:, 2:] - boxes[:, :2]).min(dim=1).values
    return shorter_side > (min_size if min_size >= 0 else -math.inf)


def suppress(instances: InstanceData, test_cfg: Mapping[str, Any]) -> InstanceData:
    """Drop small boxes, then, unless `nms` is None, run NMS by class and keep the best."""
    instances = instances[large_enough(instances.bboxes, test_cfg.get("min_bbox_size", -1))]
    if test_cfg["nms"] is None or len(instances) == 0:
        return instances
    kept, index = batched_nms(instances.bboxes, instances.scores, instances.labels, test_cfg["nms"])
    instances = instances[index]
    instances.scores = kept[:, -1]  # Soft-NMS lowers them
    return instances[: test_cfg["max_per_img"]] if test_cfg["max_per_img"] > 0 else instances
