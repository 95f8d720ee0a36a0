"""Detections in COCO's results format."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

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
    corners, points = found.boxes, found.points.astype(float).round(2)
    found = found._replace(
        boxes=np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]]), points=points
    )
    for image, label, box, score, point_set in zip(*(c.tolist() for c in found), strict=True):
        record = {
            "image_id": data.images[image].id,
            "category_id": data.category_ids[label],
            "bbox": box,
            "score": score,
        }
        yield record | {"points": point_set} if point_set else record
