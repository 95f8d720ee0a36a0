"""Zooming and rotating, which leave the size of a batch as it is."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
import torch
from mmcv.image import rescale_size
from mmcv.transforms import BaseTransform
from mmdet.structures.bbox import autocast_box_type

from ..registry import TRANSFORMS
from .cut_boxes import MIN_VISIBLE, CutBoxes, cut_boxes

GREY = 114


@TRANSFORMS.register_module()
class RandomZoom(BaseTransform):
    """Gives an image of the size that `Resize` would, in which the photo is zoomed and shifted.

    A larger photo is cut at a random place, and a smaller one lies at a random place on grey.
    An object that is mostly cut off is ignored, and so is neither a positive nor background.

    Args:
        scale: the (long, short) sides to fit, as for `Resize` with `keep_ratio`.
        ratio_range: the least and the most zoom. Its logarithm is drawn evenly.
    """

    def __init__(self, scale: Sequence[int], ratio_range: Sequence[float]) -> None:
        self.scale, self.ratio_range = tuple(scale), tuple(ratio_range)

    @autocast_box_type()
    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        own = np.array(results["img"].shape[1::-1])  # all sizes here are (width, height)
        size = np.array(rescale_size(tuple(own), self.scale))
        zoom = np.exp(np.random.uniform(*np.log(self.ratio_range)))
        zoomed = np.rint(size * zoom).astype(int).clip(min=1)
        factor = tuple((zoomed / own).tolist())
        photo = cv2.resize(results["img"], zoomed.tolist())
        canvas = np.full((size[1], size[0], 3), GREY, photo.dtype)
        boxes = boxes_of(results)
        boxes.rescale_(factor)
        paste(photo, boxes, canvas)
        results.update(img=canvas, img_shape=canvas.shape[:2], scale_factor=factor)
        return keep_visible(results, boxes)


@TRANSFORMS.register_module()
class RandomRotate(BaseTransform):
    """Rotates an image about its centre. It keeps its size, so its corners are cut off or grey.

    It is meant for oriented boxes. An upright box would grow to the hull of its rotated corners.

    Args:
        prob: The share of the images that are rotated.
        degrees: The largest angle, either way.
    """

    def __init__(self, prob: float = 0.5, degrees: float = 180) -> None:
        self.prob, self.degrees = prob, degrees

    @autocast_box_type()
    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        if np.random.rand() >= self.prob:
            return results
        angle, (height, width) = np.random.uniform(-1, 1) * self.degrees, results["img"].shape[:2]
        # OpenCV counts from the centre of the first pixel, and boxes from its corner.
        matrix = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), -angle, 1)
        grey = (GREY, GREY, GREY)
        results["img"] = cv2.warpAffine(results["img"], matrix, (width, height), borderValue=grey)
        boxes = boxes_of(results)
        areas_before = boxes.areas_within((height, width))
        boxes.rotate_((width / 2, height / 2), angle)
        boxes.cut_((height, width), areas_before)
        return keep_visible(results, boxes)


def boxes_of(results: dict[str, Any]) -> CutBoxes:
    """Copy a sample's boxes. At the first cut, they take the shares that a tile has left."""
    boxes, instances = cut_boxes(results["gt_bboxes"]), results.get("instances", [])
    if len(instances) == len(boxes):
        in_tile = torch.tensor([instance.get("visible", 1.0) for instance in instances])
        boxes.visible = boxes.visible.minimum(in_tile)
    return boxes


def keep_visible(results: dict[str, Any], boxes: CutBoxes) -> dict[str, Any]:
    """Store the cut boxes. Objects that are mostly gone are ignored, and those outside dropped."""
    visible = boxes.visible.numpy()
    results["gt_bboxes"] = boxes
    results["gt_ignore_flags"] = results["gt_ignore_flags"] | (visible < MIN_VISIBLE)
    for key in ("gt_bboxes", "gt_bboxes_labels", "gt_ignore_flags"):
        results[key] = results[key][visible > 0]
    return results


def paste(photo: np.ndarray, boxes: CutBoxes, canvas: np.ndarray) -> None:
    """Draw a photo at a random place on the canvas, and move and cut its boxes with it."""
    size, own = (np.array(image.shape[1::-1]) for image in (canvas, photo))
    shift = np.rint(np.random.rand(2) * (size - own)).astype(int)
    (x1, y1), (x2, y2) = shift.clip(min=0), np.minimum(shift + own, size)
    canvas[y1:y2, x1:x2] = photo[y1 - shift[1] : y2 - shift[1], x1 - shift[0] : x2 - shift[0]]
    areas_before = boxes.areas_within(photo.shape)
    boxes.translate_(shift.tolist())
    boxes.cut_(canvas.shape[:2], areas_before)
