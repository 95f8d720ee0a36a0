"""Conversions between mmdet's models and samples, and the plain arrays that `Detector` uses."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from mmdet.structures import DetDataSample
from mmengine.config import ConfigDict
from mmengine.structures import InstanceData

from .merge import Found
from .results import ROW_FIELDS


def from_instances(instances: InstanceData) -> Found:
    """Turn mmdet's `pred_instances` into arrays. mmdet's own heads give empty point sets."""
    tensors = {"boxes": instances.bboxes, **dict(instances.items())}
    found = {
        name: (values.float() if values.is_floating_point() else values).numpy(force=True)
        for name, values in tensors.items()
        if name in ROW_FIELDS
    }
    return {"points": np.empty((len(instances), 0, 2), np.float32)} | found


def to_instances(found: Mapping[str, Any]) -> InstanceData:
    """Turn the arrays of a `Found`, or the `vars` of `Detections`, into `pred_instances`."""
    tensors = {
        name: torch.from_numpy(found[name]) for name in ROW_FIELDS if found.get(name) is not None
    }
    return InstanceData(bboxes=tensors.pop("boxes"), **tensors)


def labelled_sample(
    about: Mapping[str, Any], instances: Sequence[Any], width: int
) -> DetDataSample:
    """A sample with a dataset's `instances`, resized by the `scale_factor` in `about`, if any.

    `width` is the number of values in a box: 4, or 8 for corners.
    """
    boxes = torch.tensor([i["bbox"] for i in instances], dtype=torch.float32).reshape(-1, width)
    boxes *= torch.tensor(about.get("scale_factor", (1, 1))).repeat(width // 2)
    labels = torch.tensor([i["bbox_label"] for i in instances], dtype=torch.long)
    crowd = torch.tensor([bool(i.get("ignore_flag")) for i in instances], dtype=torch.bool)
    sample = DetDataSample(metainfo=about)
    sample.gt_instances = InstanceData(bboxes=boxes[~crowd], labels=labels[~crowd])
    sample.ignored_instances = InstanceData(bboxes=boxes[crowd], labels=labels[crowd])
    return sample


def final_test_cfg(model: Any) -> ConfigDict:
    """The thresholds and NMS settings of a model's last stage."""
    if hasattr(model, "final_test_cfg"):
        return model.final_test_cfg
    owners = getattr(model, "roi_head", None), getattr(model, "bbox_head", None), model
    settings = (getattr(owner, "test_cfg", None) for owner in owners)
    return next(filter(None, settings), ConfigDict())
