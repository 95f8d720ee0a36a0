"""Detections in COCO's results format."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .. import geometry
from ..data.annotations import Annotations
from ..files import atomic_write, encode_json
from .matching import ScoredBoxes

_BLOCK = 10_000  # detections held as Python objects at a time; all of COCO's would take 1 GB


def write_results(path: Path, owner: str, data: Annotations, found: ScoredBoxes) -> None:
    """Write `found` with the ids of `data`'s file. A class that has no id there is left out."""
    has_id = np.array([category_id is not None for category_id in data.category_ids])
    found = found.take(has_id[found.labels])
    with atomic_write(path, owner) as file:
        file.write(b"[")
        for start in range(0, len(found.scores), _BLOCK):
            records = list(_records(data, found.take(slice(start, start + _BLOCK))))
            file.write((b", " if start else b"") + encode_json(records)[1:-1])
        file.write(b"]\n")


def _records(data: Annotations, found: ScoredBoxes) -> Iterator[dict[str, Any]]:
    hulls, extras = geometry.hulls(found.boxes), {}
    if found.points.size:
        extras["points"] = found.points.astype(float).round(2).tolist()
    if geometry.is_oriented(found.boxes):
        extras["corners"] = geometry.to_corners(found.boxes).round(3).tolist()
        hulls = hulls.clip(0, [2 * (data.images[i].size or (np.inf, np.inf)) for i in found.images])
    boxes = np.hstack([hulls[:, :2], geometry.sides(hulls)])
    columns = (column.tolist() for column in (found.images, found.labels, boxes, found.scores))
    for row, (image, label, box, score) in enumerate(zip(*columns, strict=True)):
        yield {
            "image_id": data.images[image].id,
            "category_id": data.category_ids[label],
            "bbox": box,
            "score": score,
        } | {name: values[row] for name, values in extras.items()}
