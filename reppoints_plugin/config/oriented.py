"""Converts a config for upright boxes into one for oriented boxes."""

from typing import Any

from mmengine.config import Config, ConfigDict

from ..errors import UserError
from .parts import coco_datasets, coco_metrics, is_type, pipelines, steps
from .pipelines import name_pipelines

_LOSS = "reppoints_plugin.OrientedLoss"
# Rotated boxes of neighbouring objects hardly overlap, so NMS can be strict.
_NMS_IOU = 0.3


def is_oriented(config: Any) -> bool:
    """Whether the model of this config, or plain dict, gives oriented boxes."""
    head = (config.get("model") or {}).get("bbox_head") or {}
    return head.get("transform_method") == "oriented"


def make_oriented(config: Config) -> None:
    """Set the converter, the box losses, NMS, the pipelines and the readers for oriented boxes.

    A config whose converter is oriented already keeps its own losses and NMS.
    """
    head = config.model.get("bbox_head") or {}
    if head.get("type") != "reppoints_plugin.RepPointsHead":
        raise UserError(
            f"{config.filename}: only reppoints_plugin.RepPointsHead learns oriented boxes. "
            "Use a config such as reppoints-tiny_r18, or train upright boxes with --no-oriented."
        )
    if not is_oriented(config):
        # Points that start on a grid have an angle and a size from the first step.
        head.update(transform_method="oriented", center_init=False)
        head["loss_bbox_init"] = ConfigDict(type=_LOSS, loss_weight=1.0)
        head["loss_bbox_refine"] = ConfigDict(type=_LOSS, loss_weight=2.0)
        if nms := (config.model.get("test_cfg") or {}).get("nms"):
            nms["iou_threshold"] = _NMS_IOU
    for role in ("train", "val", "test"):
        for reader in coco_datasets(config, role) + coco_metrics(config, role):
            reader["oriented"] = True
        for step in steps(pipelines(config, role)):
            if is_type(step, "LoadAnnotations"):
                step["box_type"] = "oriented"
    name_pipelines(config)
