"""Mosaic augmentation (Bochkovskiy et al., 2020): a part each of four training samples.

It joins the samples that the pipeline has finished, so it works with any dataset and keeps no
state. mmdet's transforms need a wrapper around the dataset, or a cache that no resumed run has.
"""

from itertools import pairwise, product
from typing import Any

import numpy as np
import torch
from mmengine.structures import InstanceData

from .cut_boxes import MIN_VISIBLE, cut_boxes
from .zoom import GREY, paste

_CENTRE = 0.25, 0.75  # where the four parts meet, as a share of each side


def mosaic(samples: list[dict[str, Any]]) -> dict[str, Any]:
    """Join a random part of each of four samples from `PackDetInputs`, at the first one's size."""
    first = samples[0]["inputs"]
    canvas = np.full_like(first.permute(1, 2, 0).numpy(), GREY)
    sides = canvas.shape[:2]
    cuts = ([0, int(side * np.random.uniform(*_CENTRE)), side] for side in sides)
    parts = []
    for sample, ((y1, y2), (x1, x2)) in zip(samples, product(*map(pairwise, cuts)), strict=True):
        own = sample["data_samples"]
        groups = own.gt_instances, own.ignored_instances
        boxes = cut_boxes(*(group.bboxes for group in groups))
        paste(sample["inputs"].permute(1, 2, 0).numpy(), boxes, canvas[y1:y2, x1:x2])
        boxes.translate_([x1, y1])
        clear = (boxes.visible >= MIN_VISIBLE) & (torch.arange(len(boxes)) < len(own.gt_instances))
        labels = torch.cat([group.labels for group in groups])
        part = InstanceData(bboxes=boxes, labels=labels)
        parts.append((part[clear], part[~clear & (boxes.visible > 0)]))

    joined = samples[0]["data_samples"].new(metainfo=dict(img_shape=sides))
    joined.gt_instances, joined.ignored_instances = map(InstanceData.cat, zip(*parts, strict=True))
    return dict(inputs=torch.from_numpy(canvas).permute(2, 0, 1), data_samples=joined)
