"""From predictions to detections that keep their points."""

from collections.abc import Mapping
from typing import Any

import torch
from mmcv.ops import batched_nms
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch import Tensor
from torch.nn import functional as F

from ..errors import UserError
from ..ops.devices import to_device
from .boxes import clip_boxes, hull, large_enough
from .converters import Converter
from .point_sets import Candidates, Grid
from .rotated_nms import rotated_nms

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
        known = ", ".join(TEST_DEFAULTS)
        raise UserError(f"test_cfg has unknown keys: {sorted(unknown)}. It takes {known}.")
    kind = (test_cfg.get("nms") or {}).get("type", "nms")
    if kind not in ("nms", "soft_nms"):
        raise UserError(f"test_cfg.nms.type={kind!r} is unknown. Use 'nms' or 'soft_nms'.")


def best_cells(best: Tensor, grid: Grid, nms_pre: int) -> Tensor:
    """Choose the cells (B, M) that a sparse head looks at, from each cell's best score (B, N).

    There are three for every ten of `nms_pre`, which is three for each detection under the cap.
    A score counts double if it is a peak in its row, and again if it is a peak in its column. In a
    crowd, the many cells of the clearest objects would otherwise leave no place for the others.
    A 3x3 peak would be too strict: a faint object that touches a clear one often has none.
    """
    ranks = best
    maps = [
        best[:, level].reshape(-1, 1, *shape)
        for level, shape in zip(grid.levels, grid.shapes, strict=True)
    ]
    for window, padding in (((1, 3), (0, 1)), ((3, 1), (1, 0))):
        around = [F.max_pool2d(level, window, 1, padding).flatten(1) for level in maps]
        ranks = torch.where(best >= torch.cat(around, dim=1), 2 * ranks, ranks)
    return _best(ranks, (3 * nms_pre + 9) // 10 if nms_pre > 0 else nms_pre)


def best_pairs(scores: Tensor, levels: list[slice], nms_pre: int) -> Tensor:
    """Choose each level's `nms_pre` best of scores (B, N, C), as cell · C + class (B, M)."""
    classes = scores.shape[2]
    chosen = [_best(scores[:, part].flatten(1), nms_pre) + part.start * classes for part in levels]
    return torch.cat(chosen, dim=1)


def _best(values: Tensor, count: int) -> Tensor:
    """Index the highest `count` values of each row, or all of them if `count` is not positive."""
    # The length of a slice, unlike `min`, follows the input in an exported graph.
    return values.topk((values[:, :count] if count > 0 else values).shape[1], dim=1).indices


def rescaled(found: Candidates, scale_factor: Tensor) -> Candidates:
    """Undo a resize by (x, y) factors."""
    factor = 1 / scale_factor
    return found._replace(
        bboxes=found.bboxes * factor.repeat(2),
        points=found.points * factor,
        initial_points=found.initial_points * factor,
        cells=found.cells * factor,
    )


def result_fields(found: Candidates, size: Tensor, converter: Converter) -> dict[str, Tensor]:
    """Name the fields of detections in an image of `size`. Oriented ones also get `corners`."""
    if not converter.oriented:
        return found._asdict()
    # From the final points, since a resize by two different factors would skew a rectangle.
    boxes = converter.to_boxes(found.points)
    hulls = clip_boxes(hull(boxes), size)
    return found._asdict() | dict(bboxes=hulls, corners=boxes.reshape(-1, 4, 2))


def final_detections(
    found: Candidates,
    sample: DetDataSample,
    rescale: bool,
    test_cfg: Mapping[str, Any],
    converter: Converter,
) -> InstanceData:
    """Apply the threshold and NMS to one image's candidates; with `rescale`, in its own pixels."""
    found = found.at((found.scores > test_cfg["score_thr"]).nonzero()[:, 0])
    size = to_device(sample.img_shape[1::-1], found.scores.device)
    if rescale:
        scale_factor = to_device(sample.scale_factor, size.device)
        found, size = rescaled(found, scale_factor), size / scale_factor
    return suppress(InstanceData(**result_fields(found, size, converter)), test_cfg)


def suppress(instances: InstanceData, test_cfg: Mapping[str, Any]) -> InstanceData:
    """Drop small boxes, then, unless `nms` is None, run NMS by class and keep the best."""
    inds = large_enough(instances.bboxes, test_cfg.get("min_bbox_size", -1)).nonzero()[:, 0]
    scores = instances.scores[inds]
    if test_cfg["nms"] is not None and len(inds):
        labels, nms = instances.labels[inds], test_cfg["nms"]
        limit = test_cfg["max_per_img"] if test_cfg["max_per_img"] > 0 else len(inds)
        if "corners" in instances:
            groups = labels * (not nms.get("class_agnostic"))
            settings = torch.tensor(float(nms["iou_threshold"])), torch.tensor(limit)
            kept = rotated_nms(instances.corners[inds], scores, groups, *settings)
            inds, scores = inds[kept], scores[kept]
        else:
            detections, kept = batched_nms(instances.bboxes[inds], scores, labels, nms)
            inds, scores = inds[kept[:limit]], detections[:limit, -1]  # Soft-NMS lowers the scores
    fields = {name: field[inds] for name, field in instances.items()}
    return InstanceData(**fields | dict(scores=scores))
