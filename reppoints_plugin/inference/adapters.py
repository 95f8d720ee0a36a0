"""Between mmdet's models and results, and the arrays and thresholds that `Detector` works with."""

from typing import Any

import torch
from mmengine.config import ConfigDict
from mmengine.structures import InstanceData

from ..errors import UserError
from ..head.head import RepPointsHead
from .merge import Found


def from_instances(instances: InstanceData) -> Found:
    """Turn mmdet's `pred_instances` into arrays."""
    found = {
        name: (values.float() if values.is_floating_point() else values).numpy(force=True)
        for name, values in instances.items()
    }
    found["boxes"] = found.pop("bboxes")
    return found


def to_instances(found: Found) -> InstanceData:
    """Turn arrays into mmdet's `pred_instances`."""
    tensors = {name: torch.from_numpy(values) for name, values in found.items()}
    return InstanceData(bboxes=tensors.pop("boxes"), **tensors)


def final_test_cfg(model: Any) -> ConfigDict:
    """The thresholds and suppression of a model's last stage. Refuses one that gives no points."""
    if hasattr(model, "final_test_cfg"):
        return model.final_test_cfg
    head = getattr(model, "bbox_head", model)
    if not isinstance(head, RepPointsHead):
        raise UserError(
            f"The model is built on mmdet's {type(head).__name__}, but predicting, --tta and "
            "--tile need reppoints_plugin.RepPointsHead. `reppoints test` scores it without them."
        )
    return head.test_cfg
