"""One assignment stage, built from mmdet's `train_cfg.init` or `train_cfg.refine`."""

import inspect
import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ..errors import UserError
from .assigners import ASSIGNERS, IGNORED, NEGATIVE
from .batching import blocks, may_count
from .boxes import iof
from .every_object import serve_every_object
from .point_sets import Grid
from .targets import Targets

# mmdet's configs carry these two, and its head does not read them.
_INERT = {"allowed_border", "debug"}


class Stage:
    """Runs an assigner, and then sees to padding, crowds and the objects that got no cell."""

    def __init__(self, name: str, config: Mapping[str, Any]) -> None:
        unknown = set(config) - {"assigner", "pos_weight", "every_object"} - _INERT
        if unknown or "assigner" not in config:
            raise UserError(
                f"train_cfg.{name} has the keys {sorted(config)}. It needs `assigner`, and may "
                "also have `pos_weight` and `every_object`."
            )
        self.pos_weight: float = config.get("pos_weight", -1)
        self.every_object: bool = config.get("every_object", False)
        options = dict(config["assigner"])
        kind = options.pop("type", None)
        self.ignore_iof_thr: float = options.pop("ignore_iof_thr", -1)
        if kind not in ASSIGNERS:
            raise UserError(
                f"train_cfg.{name}.assigner: {kind!r} is unknown. "
                f"Use one of {', '.join(ASSIGNERS)}."
            )
        try:
            self.assigner = ASSIGNERS[kind](**options)
        except TypeError as error:
            raise UserError(
                f"train_cfg.{name}.assigner: {error}. It takes "
                f"{', '.join(inspect.signature(ASSIGNERS[kind]).parameters)}. To replace an "
                "inherited assigner, add _delete_=True."
            ) from error
        # One cell is too few against the many of the neighbour that won them all.
        self.share = math.ceil(getattr(self.assigner, "pos_num", 1) / 2)

    def max_positives(self, grid: Grid, targets: Targets) -> int | None:
        """The most positives that the batch can have, or None if there is no limit."""
        each = self.assigner.max_positives(grid)
        return None if each is None else max(each, self.share) * targets.valid.numel()

    @torch.no_grad()
    def __call__(self, grid: Grid, priors: Tensor, logits: Tensor, targets: Targets) -> Tensor:
        """Give `assigned_gt` (B, N), from a box (B, N, 4) and logits (B, N, C) for each cell."""
        own_cells = grid.within(targets.pad_sizes)
        priors = torch.where(own_cells[..., None], priors, 0)
        assigned_gt = self.assigner(grid, priors, logits, targets)
        assigned_gt = torch.where(targets.valid.any(dim=1, keepdim=True), assigned_gt, NEGATIVE)
        limit = self.max_positives(grid, targets)
        if limit is not None and may_count(assigned_gt) and (assigned_gt >= 0).sum() > limit:
            raise UserError(
                f"{type(self.assigner).__name__} gave more positives than its max_positives "
                "allows, and a GPU would drop the rest. Make max_positives return a larger "
                "number, or None for no limit."
            )
        if self.every_object:
            assigned_gt = serve_every_object(assigned_gt, grid, priors, targets, self.share)
        if self.ignore_iof_thr > 0:
            for block in blocks(targets.crowds, len(grid.centres)):
                covered = iof(priors[:, None], targets.crowds[:, block, None]).amax(dim=1)
                in_crowd = (assigned_gt < 0) & (covered > self.ignore_iof_thr)
                assigned_gt = torch.where(in_crowd, IGNORED, assigned_gt)
        return torch.where(own_cells, assigned_gt, IGNORED)
