"""COCO's average precision by pycocotools, on normalised labels and at any detection cap."""

import contextlib
import io
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from ..data.annotations import Annotations
from ..data.records import id_order


class Detections(NamedTuple):
    """N detections in one image, in its pixels."""

    boxes: np.ndarray  # (N, 4), as (x1, y1, x2, y2)
    scores: np.ndarray  # (N,)
    labels: np.ndarray  # (N,) places in the model's classes
    points: np.ndarray | None = None  # (N, K, 2)


class Scores(NamedTuple):
    overall: dict[str, float]  # by `statistic_names`; -1 where there is no object to score
    by_class: dict[str, float]  # AP, for the classes that have objects
    table: str  # pycocotools' twelve lines


class _Statistic(NamedTuple):
    name: str
    iou: float | None = None
    area: str = "all"
    cap: int = 2  # a place in `_caps`


def _caps(max_detections: int) -> list[int]:
    return [1, min(10, max_detections), max_detections]


def _statistics(max_detections: int) -> list[_Statistic]:
    areas = ("small", "medium", "large")
    return [
        _Statistic("mAP"),
        _Statistic("mAP_50", iou=0.5),
        _Statistic("mAP_75", iou=0.75),
        *(_Statistic(f"mAP_{area[0]}", area=area) for area in areas),
        *(_Statistic(f"AR@{cap}", cap=place) for place, cap in enumerate(_caps(max_detections))),
        *(_Statistic(f"AR_{area[0]}@{max_detections}", area=area) for area in areas),
    ]


def statistic_names(max_detections: int) -> list[str]:
    """The names of COCO's twelve figures, precisions first."""
    return [statistic.name for statistic in _statistics(max_detections)]


def score(
    data: Annotations,
    detections: Mapping[int, Detections],
    max_detections: int = 100,
    iou_thresholds: Sequence[float] | None = None,
) -> Scores:
    """Score the images in `detections`, whose keys are places in `data.images`."""
    # pycocotools breaks ties between scores by image id, so the new ids keep the file's order.
    places = sorted(detections, key=lambda place: id_order(data.images[place].id))
    truths, guesses = [], []
    for image_id, place in enumerate(places):
        objects, found = data.objects_in(place), detections[place]
        truths += _rows(
            image_id, objects.boxes, objects.labels, area=objects.areas, iscrowd=objects.crowd
        )
        areas = _to_xywh(found.boxes)[:, 2:].prod(axis=1)
        guesses += _rows(image_id, found.boxes, found.labels, area=areas, score=found.scores)

    with contextlib.redirect_stdout(io.StringIO()):
        sizes = len(places), len(data.classes)
        evaluation = COCOeval(_index(truths, *sizes), _index(guesses, *sizes), "bbox")
        evaluation.params.maxDets = _caps(max_detections)
        if iou_thresholds is not None:
            evaluation.params.iouThrs = np.atleast_1d(np.asarray(iou_thresholds, dtype=float))
        evaluation.evaluate()
        evaluation.accumulate()
    return _summarise(evaluation, data.classes, max_detections)


def to_results(data: Annotations, detections: Mapping[int, Detections]) -> list[dict[str, Any]]:
    """COCO's results format, with the file's own ids. A class that has none is left out."""
    results = []
    for place in sorted(detections):
        found = detections[place]
        columns = {"score": found.scores}
        if found.points is not None:
            columns["points"] = found.points.astype(float).round(2)
        for row in _rows(data.images[place].id, found.boxes, found.labels, **columns):
            row["category_id"] = data.category_ids[row["category_id"]]
            if row["category_id"] is not None:
                results.append(row)
    return results


def _to_xywh(boxes: np.ndarray) -> np.ndarray:
    boxes = boxes.astype(float)
    return np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])


def _rows(
    image_id: object, boxes: np.ndarray, labels: np.ndarray, **more: np.ndarray
) -> list[dict[str, Any]]:
    columns = {"category_id": labels, "bbox": _to_xywh(boxes), **more}
    return [
        {"image_id": image_id, **dict(zip(columns, values, strict=True))}
        for values in zip(*(column.tolist() for column in columns.values()), strict=True)
    ]


def _index(rows: list[dict[str, Any]], images: int, classes: int) -> COCO:
    for number, row in enumerate(rows, start=1):  # To pycocotools, id 0 means "no match".
        row["id"] = number
    coco: Any = COCO()
    coco.dataset = {
        "images": [{"id": image_id} for image_id in range(images)],
        "categories": [{"id": label} for label in range(classes)],
        "annotations": rows,
    }
    coco.createIndex()
    return coco


def _summarise(evaluation: Any, classes: Sequence[str], max_detections: int) -> Scores:
    """Stands in for `COCOeval.summarize`, whose first line is -1 unless the cap is 100."""
    params = evaluation.params
    overall, lines = {}, []
    for name, iou, area, cap in _statistics(max_detections):
        kind, short = ("recall", "AR") if name.startswith("AR") else ("precision", "AP")
        # Axes: IoU, (recall,) class, area, cap.
        values = evaluation.eval[kind][..., params.areaRngLbl.index(area), cap]
        overall[name] = _mean(values if iou is None else values[np.isclose(params.iouThrs, iou)])
        ious = f"{iou:.2f}" if iou else f"{params.iouThrs[0]:.2f}:{params.iouThrs[-1]:.2f}"
        lines.append(
            f" Average {kind.title():<10} ({short}) @[ IoU={ious:<9} | area={area:>6} | "
            f"maxDets={params.maxDets[cap]:>3} ] = {overall[name]:.3f}"
        )
    precision = evaluation.eval["precision"][..., 0, -1]
    by_class = {name: _mean(precision[..., label]) for label, name in enumerate(classes)}
    return Scores(overall, {name: ap for name, ap in by_class.items() if ap >= 0}, "\n".join(lines))


def _mean(values: np.ndarray) -> float:
    defined = values[values > -1]
    # pycocotools adds an epsilon to a divisor, which leaves a perfect score just short of 1.
    return round(float(defined.mean()), 12) if defined.size else -1.0
