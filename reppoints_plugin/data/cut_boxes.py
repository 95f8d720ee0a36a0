"""Boxes for mmdet's transforms that remember how much of each object is still visible."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.structures.bbox import HorizontalBoxes, get_box_tensor

MIN_VISIBLE = 0.25  # the share of a cut object from which it is still learned


class CutBoxes(HorizontalBoxes):
    """A tile, a zoom and a mosaic may each cut the same object, so their shares are multiplied."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.visible = torch.ones(self.shape[:-1])  # the share of each object that is left

    def __getitem__(self, index: Any) -> "CutBoxes":
        picked = super().__getitem__(index)
        picked.visible = torch.atleast_1d(self.visible[index])
        return picked

    def __deepcopy__(self, memo: dict) -> "CutBoxes":
        return cut_boxes(self)

    def crop_(self, shift: Sequence[float], shape: Sequence[int]) -> None:
        """Move the boxes by (x, y), and cut them to an image of (height, width)."""
        self.translate_(shift)
        whole = self.areas
        self.clip_(shape)
        self.visible = self.visible * (self.areas / whole)


def cut_boxes(*parts: Any) -> CutBoxes:
    """Copy and join tensors or mmdet's boxes, with the shares of those that have been cut."""
    joined = CutBoxes(torch.cat([get_box_tensor(part) for part in parts]))
    joined.visible = torch.cat([getattr(p, "visible", torch.ones(len(p))) for p in parts])
    return joined
