"""A batch's labels as tensors of one shape."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import get_box_tensor
from torch import Tensor

from ..ops.devices import to_device


class Targets(NamedTuple):
    """The labels of B images, padded with zeros to G > 0 objects each. Boxes are in pixels."""

    boxes: Tensor  # (B, G, 4), or (B, G, 8) in an oriented run
    labels: Tensor  # (B, G)
    valid: Tensor  # (B, G), false for padding
    crowds: Tensor  # (B, C, 4), regions whose objects have no boxes of their own
    pad_sizes: Tensor  # (B, 2), each image's own (width, height) within the padded batch


def pad_targets(samples: Sequence[DetDataSample], capacity: Callable[[int], int] = int) -> Targets:
    """Gather the samples' labels. `capacity` rounds up the number of objects, and of crowds."""
    boxes = [get_box_tensor(sample.gt_instances.bboxes) for sample in samples]
    labels = [sample.gt_instances.labels for sample in samples]
    ignored, none = [sample.get("ignored_instances") for sample in samples], boxes[0][:0]
    crowds = [get_box_tensor(instances.bboxes) if instances else none for instances in ignored]
    count = capacity(max(1, *map(len, boxes)))
    padded_boxes, valid = _pad(boxes, count)
    padded_crowds, _ = _pad(crowds, capacity(max(map(len, crowds))))
    sizes = pad_sizes(samples, valid.device)
    return Targets(padded_boxes, _pad(labels, count)[0], valid, padded_crowds, sizes)


def pad_sizes(samples: Sequence[DetDataSample], device: torch.device) -> Tensor:
    """Each image's (width, height) with its own padding, but not the batch's."""
    # mmdet's preprocessor sets `pad_shape`. A sample made by hand may have only its image's size.
    return to_device([(s.get("pad_shape") or s.img_shape)[1::-1] for s in samples], device)


def image_sizes(samples: Sequence[DetDataSample], device: torch.device) -> Tensor:
    """Each image's (width, height) without padding."""
    return to_device([sample.img_shape[1::-1] for sample in samples], device)


def _pad(parts: list[Tensor], count: int) -> tuple[Tensor, Tensor]:
    """Stack parts (n, ...) as (B, count, ...) with one gather, and give the mask (B, count)."""
    lengths = np.array([len(part) for part in parts])[:, None]
    place = np.arange(count)
    # Row 0 of the table is the padding.
    rows = np.where(place < lengths, 1 + lengths.cumsum(axis=0) - lengths + place, 0)
    inds = to_device(rows, parts[0].device, torch.long)
    table = torch.cat([parts[0].new_zeros(1, *parts[0].shape[1:]), *parts])
    return table[inds], inds > 0
