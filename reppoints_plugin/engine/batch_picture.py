"""A picture of a training batch as the model gets it, with its augmentation and its labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from mmdet.structures.bbox import get_box_tensor
from PIL import Image

from ..data.notes import counted
from ..data.sheet import arrange
from ..inference.drawing import draw

_MAX_IMAGES = 12


def draw_batch(batch: dict[str, Any], classes: Sequence[str]) -> Image.Image:
    """Draw the first images of a batch from `PackDetInputs`."""
    pictures, captions = [], []
    for pixels, sample in zip(batch["inputs"][:_MAX_IMAGES], batch["data_samples"], strict=False):
        rgb = pixels.flip(0).permute(1, 2, 0).numpy().clip(0, 255).astype(np.uint8)
        objects = sample.gt_instances
        pictures.append(draw(rgb, get_box_tensor(objects.bboxes), objects.labels, classes))
        ignored = len(sample.get("ignored_instances") or ())
        captions.append(f"{counted(len(objects), 'object')}, {ignored:,} ignored")
    return arrange(pictures, captions)
