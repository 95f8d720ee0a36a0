"""From predictions to detections that keep their points."""

from collections.abc import Mapping, Sequence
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


def best_pairs(
    scores: Tensor, levels: list[slice], test_cfg: Mapping[str, Any]
) -> tuple[Tensor, Tensor]:
    """Give the cells and classes of each level's `nms_pre` best scores (N, C) over `score_thr`."""
    classes, chosen = scores.shape[1], []
    for level in levels:
        flat = scores[level].flatten()
        passed = (flat > test_cfg["score_thr"]).nonzero()[:, 0]
        if test_cfg["nms_pre"] > 0:
            # The shape of a slice, unlike `min`, follows the input in an exported graph.
            count = passed[: test_cfg["nms_pre"]].shape[0]
            passed = passed[flat[passed].topk(count).indices]
        chosen.append(passed + level.start * classes)
    pairs = torch.cat(chosen)
    return pairs // classes, pairs % classes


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


def rescaled(found: Candidates, scale_factor: Sequence[float] | Tensor) -> Candidates:
    """Undo a resize by (x, y) factors."""
    factor = 1 / torch.as_tensor(scale_factor, dtype=torch.float32, device=found.bboxes.device)
    return found._replace(
        bboxes=found.bboxes * factor.repeat(2),
        points=found.points * factor,
        initial_points=found.initial_points * factor,
        cells=found.cells * factor,
    )


def large_enough(boxes: Tensor, min_size: float) -> Tensor:
    """Which boxes (M, 4) are wider and higher than `min_size`; all, if that is negative."""
    return ((boxes[:, 2:] - boxes[:, :2]) > min_size).all(dim=1) | (min_size < 0)


def suppress(instances: InstanceData, test_cfg: Mapping[str, Any]) -> InstanceData:
    """Drop small boxes, run NMS within each class and keep the best. With `nms=None`, stop early."""
    instances = instances[large_enough(instances.bboxes, test_cfg.get("min_bbox_size", -1))]
    if test_cfg["nms"] is None or len(instances) == 0:
        return instances
    kept, index = batched_nms(instances.bboxes, instances.scores, instances.labels, test_cfg["nms"])
    instances = instances[index]
    instances.scores = kept[:, -1]  # Soft-NMS lowers them
    return instances[: test_cfg["max_per_img"]] if test_cfg["max_per_img"] > 0 else instances
