"""One assignment stage, built from mmdet's `train_cfg.init` or `train_cfg.refine`."""

import inspect
import math
from collections.abc import Mapping
from typing import Any

import torch
from mmdet.structures.bbox import bbox_overlaps
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from ..errors import UserError
from .assigners import ASSIGNERS, IGNORED, NEGATIVE, Scene, centres, iou
from .point_sets import Grid, Objects

# mmdet's configs carry these two, and its head does not read them.
_INERT = {"allowed_border", "debug"}


class Stage:
    """Runs an assigner on each image of a batch, over that image's own cells."""

    def __init__(self, name: str, config: Mapping[str, Any]) -> None:
        unknown = set(config) - {"assigner", "pos_weight", "every_object"} - _INERT
        if unknown or "assigner" not in config:
            raise UserError(
                f"train_cfg.{name} has {sorted(config)}. It needs `assigner`, and may have "
                "`pos_weight` and `every_object`."
            )
        self.pos_weight: float = config.get("pos_weight", -1)
        self.every_object: bool = config.get("every_object", False)
        options = dict(config["assigner"])
        kind = options.pop("type", None)
        self.crowd_overlap: float = options.pop("ignore_iof_thr", -1)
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

    @torch.no_grad()
    def __call__(self, grid: Grid, boxes: Tensor, batch: list[Objects]) -> Tensor:
        """Give each cell (B, N) its object's index in the whole batch, `NEGATIVE` or `IGNORED`."""
        owners = torch.full(boxes.shape[:2], IGNORED, device=boxes.device)
        first_object = 0
        for image, objects in enumerate(batch):
            own, cells = grid.within(objects.pad_shape)
            scene = Scene(own, boxes[image, cells], objects.boxes)
            found = torch.full_like(cells, NEGATIVE)
            if len(objects.boxes):
                found = self.assigner(scene)
                if self.every_object:
                    found = serve_every_object(found, scene, self.share)
            if self.crowd_overlap > 0 and len(objects.crowds):
                covered = bbox_overlaps(scene.cell_boxes, objects.crowds, "iof").amax(dim=1)
                found = torch.where((found < 0) & (covered > self.crowd_overlap), IGNORED, found)
            owners[image, cells] = torch.where(found >= 0, found + first_object, found)
            first_object += len(objects.boxes)
        return owners


def serve_every_object(owners: Tensor, scene: Scene, share: int = 1) -> Tensor:
    """Give `share` cells to each object that has none, and leave every other object its best one.

    An object goes without when it is smaller than a cell, or loses its cells to a neighbour.
    Unlike the assigners, this waits for the device.
    """
    count = len(scene.boxes)
    positives = (owners >= 0).nonzero()[:, 0]
    owner = owners[positives]
    unserved = (owner.bincount(minlength=count) == 0).nonzero()[:, 0]
    if len(unserved) == 0:
        return owners

    ranking = _misfit(scene, scene.boxes[owner], positives).argsort(stable=True)
    ranks = torch.arange(len(ranking), device=owners.device)
    best = ranks.new_full((count,), len(ranks)).scatter_reduce(0, owner[ranking], ranks, "amin")
    free = torch.ones_like(owners, dtype=torch.bool)
    free[positives[ranking[best[best < len(ranks)]]]] = False
    for _ in range(share):  # in rounds, so that none has a second cell before all have one
        served, cells = _match(scene, scene.boxes[unserved], free.nonzero()[:, 0])
        owners = owners.index_put((cells,), unserved[served])
        free[cells] = False
    return owners


def _match(scene: Scene, boxes: Tensor, cells: Tensor) -> tuple[Tensor, Tensor]:
    """Pair boxes (U, 4) with distinct cells, at the least total misfit."""
    # However the others choose, one of a box's U best cells is still free for it, so only those
    # matter to the matching.
    shortlist, parts = min(len(boxes), len(cells)), boxes[:, None].split(64)
    wanted = [
        _misfit(scene, part, cells[None]).topk(shortlist, largest=False).indices.unique()
        for part in parts
    ]
    cells = cells[torch.cat(wanted).unique()]
    cost = torch.cat([_misfit(scene, part, cells[None]) for part in parts])
    served, chosen = linear_sum_assignment(cost.cpu().numpy())
    return cells.new_tensor(served), cells[chosen]


def _misfit(scene: Scene, boxes: Tensor, cells: Tensor) -> Tensor:
    """How badly cells suit boxes (..., 4): off centre, on the wrong level, or not overlapping."""
    size = (boxes[..., 2:] - boxes[..., :2]).clamp(min=scene.grid.strides[0])
    distance = ((scene.grid.centres[cells] - centres(boxes)) / size).norm(dim=-1)
    octaves = (size.prod(dim=-1).sqrt() / (4 * scene.grid.cell_strides[cells])).log2().abs()
    return distance + octaves - iou(boxes, scene.cell_boxes[cells]).nan_to_num(0.0, 0.0, 0.0)
