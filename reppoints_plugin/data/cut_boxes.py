"""Boxes for mmdet's transforms that remember how much of each object is still visible."""

from collections.abc import Sequence
from typing import Any, NoReturn

import cv2
import numpy as np
import torch
from mmdet.structures.bbox import BaseBoxes, HorizontalBoxes, get_box_tensor, register_box
from torch import Tensor

from .. import geometry
from ..errors import UserError

MIN_VISIBLE = 0.25  # A cropped object is ignored if a smaller fraction of it is visible.


class CutBoxes(BaseBoxes):
    """A tile, a zoom and a mosaic may each crop an object, so the visible fractions multiply."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.visible = torch.ones(self.shape[:-1])  # the visible fraction of each object

    def __getitem__(self, index: Any) -> "CutBoxes":
        picked = super().__getitem__(index)
        picked.visible = torch.atleast_1d(self.visible[index])
        return picked

    def __deepcopy__(self, memo: dict) -> "CutBoxes":
        return cut_boxes(self)

    def areas_within(self, shape: Sequence[int]) -> Tensor:
        """The area of each box that lies in an image of (height, width)."""
        image = np.array([0, 0, shape[1], shape[0]], np.float32)
        return torch.from_numpy(geometry.intersections(self.numpy(), image)).float()

    def cut_(self, shape: Sequence[int], areas_before: Tensor) -> None:
        """Clip boxes to an image of (height, width), given their areas before the transform."""
        self.visible = self.visible * (self.areas_within(shape) / areas_before)
        self.clip_(shape)


class UprightBoxes(CutBoxes, HorizontalBoxes):
    """mmdet's boxes, with their visible fractions."""


@register_box("oriented")
class OrientedBoxes(CutBoxes):
    """Rectangles (N, 8), as their four corners. `LoadAnnotations(box_type="oriented")` gives them.

    A resize by two different factors leaves parallelograms, which the head measures exactly too.
    """

    box_dim = geometry.ORIENTED
    tensor: Tensor

    @property
    def centers(self) -> Tensor:
        return self.tensor.unflatten(-1, (4, 2)).mean(dim=-2)

    @property
    def areas(self) -> Tensor:
        return torch.from_numpy(geometry.areas(self.numpy()))

    @property
    def widths(self) -> Tensor:
        return torch.from_numpy(geometry.sides(self.numpy())[..., 0])

    @property
    def heights(self) -> Tensor:
        return torch.from_numpy(geometry.sides(self.numpy())[..., 1])

    def translate_(self, distances: Sequence[float]) -> None:
        self.tensor = self.tensor + self.new_tensor(distances).repeat(4)

    def rescale_(self, scale_factor: Sequence[float]) -> None:
        self.tensor = self.tensor * self.new_tensor(scale_factor).repeat(4)

    def flip_(self, img_shape: Sequence[int], direction: str = "horizontal") -> None:
        flipped = np.array([direction != "vertical", direction != "horizontal"])
        self.rescale_(np.where(flipped, -1, 1).tolist())
        self.translate_((flipped * img_shape[1::-1]).tolist())

    def rotate_(self, center: Sequence[float], angle: float) -> None:
        self.project_(np.vstack([cv2.getRotationMatrix2D(center, -angle, 1), [0, 0, 1]]))

    def project_(self, homography_matrix: Any) -> None:
        matrix = np.asarray(homography_matrix)
        moved = geometry.to_corners(self.numpy()) @ matrix[:, :2].T + matrix[:, 2]
        self.tensor = self.new_tensor(geometry.enclose(moved[..., :2] / moved[..., 2:], True))

    def clip_(self, img_shape: Sequence[int]) -> None:
        image = np.array([0, 0, *img_shape[1::-1]])
        self.tensor = torch.from_numpy(geometry.clip(self.numpy(), image))

    def is_inside(self, img_shape: Sequence[int], *args: Any, **kwargs: Any) -> Tensor:
        return self.areas_within(img_shape) > 0

    def _unsupported(*args: Any, **kwargs: Any) -> NoReturn:
        raise UserError("A step of train_pipeline works on upright boxes only. Remove that step.")

    resize_ = find_inside_points = overlaps = from_instance_masks = _unsupported


def cut_boxes(*parts: Any) -> CutBoxes:
    """Copy and join tensors or mmdet's boxes, and keep their visible fractions."""
    tensor = torch.cat([get_box_tensor(part) for part in parts])
    joined = (OrientedBoxes if tensor.shape[-1] == geometry.ORIENTED else UprightBoxes)(tensor)
    joined.visible = torch.cat([getattr(p, "visible", torch.ones(len(p))) for p in parts])
    return joined
