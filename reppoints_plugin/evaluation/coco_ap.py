"""COCO's average precision and recall, equal to pycocotools', for any limit on detections."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .. import geometry
from .matching import Matches, assign, lookup, overlaps

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
RECALL_LEVELS = np.linspace(0, 1, 101)
AREAS = {"all": (0, 1e10), "small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, 1e10)}


class Curves(NamedTuple):
    """The precision-recall curve of every class, as one step for each true positive."""

    totals: np.ndarray  # (classes,) objects to find
    labels: np.ndarray  # (steps,) ascending
    precisions: np.ndarray  # (steps,) the highest at this recall or a higher one
    widths: np.ndarray  # (steps,) how many more recall levels this step reaches
    levels: int  # the number of recall levels

    def ap(self) -> np.ndarray:
        """The AP of each class; NaN for one that has no objects."""
        sums = np.bincount(self.labels, self.precisions * self.widths, len(self.totals))
        return np.where(self.totals > 0, sums / self.levels, np.nan)

    def sampled(self) -> np.ndarray:
        """The precision of each class at each recall level: (classes, levels)."""
        reached = np.bincount(self.labels, self.widths, len(self.totals))
        table = np.zeros((len(self.totals), self.levels))
        table[np.arange(self.levels) < reached[:, None]] = self.precisions.repeat(self.widths)
        return table


def curves(
    labels: np.ndarray, right: np.ndarray, totals: np.ndarray, levels: np.ndarray = RECALL_LEVELS
) -> Curves:
    """The curves of detections that are sorted by class, and then by falling score."""
    places = np.flatnonzero(right)
    step_labels, classes = labels[places], np.arange(len(totals))
    hits = np.arange(1, len(places) + 1) - step_labels.searchsorted(classes)[step_labels]
    tries = places + 1 - labels.searchsorted(classes)[step_labels]
    # Each precision becomes the highest of those after it in its class. Precisions lie between 0
    # and 1, so subtracting the label keeps the running maximum from carrying over between classes.
    precisions = np.maximum.accumulate((hits / tries - step_labels)[::-1])[::-1] + step_labels
    reached = levels.searchsorted(hits / totals[step_labels], "right")
    widths = np.where(hits == 1, reached, np.diff(reached, prepend=0))
    return Curves(totals, step_labels, precisions, widths, len(levels))


class Statistic(NamedTuple):
    """One of COCO's twelve figures."""

    name: str
    cap: int
    area: str = "all"
    iou: float | None = None  # None for the mean over all thresholds


def statistics(max_detections: int) -> list[Statistic]:
    """COCO's twelve figures, precisions first."""
    cap, sizes = max_detections, ("small", "medium", "large")
    return [
        Statistic("mAP", cap),
        Statistic("mAP_50", cap, iou=0.5),
        Statistic("mAP_75", cap, iou=0.75),
        *(Statistic(f"mAP_{area[0]}", cap, area) for area in sizes),
        *(Statistic(f"AR@{fewer}", fewer) for fewer in (1, min(10, cap), cap)),
        *(Statistic(f"AR_{area[0]}@{cap}", cap, area) for area in sizes),
    ]


class CocoScores(NamedTuple):
    """Results for T thresholds of IoU. A class with no objects of a size has NaN there."""

    max_detections: int
    ious: np.ndarray  # (T,)
    curves: list[Curves]  # for each threshold, over all sizes
    totals: dict[str, np.ndarray]  # by area: (classes,) objects
    ap: dict[str, np.ndarray]  # by area: (T, classes)
    recall: dict[tuple[str, int], np.ndarray]  # by area and cap: (T, classes)

    def figures(self) -> dict[str, float]:
        """The twelve figures by name; -1 where there is nothing to score."""
        figures = {}
        for name, cap, area, iou in statistics(self.max_detections):
            values = self.recall[area, cap] if name.startswith("AR") else self.ap[area]
            values = values if iou is None else values[np.isclose(self.ious, iou)]
            values = values[~np.isnan(values)]
            figures[name] = round(float(values.mean()), 12) if values.size else -1.0
        return figures

    def by_class(self, classes: Sequence[str]) -> dict[str, float]:
        """The AP of the classes that have objects."""
        rows = zip(classes, self.ap["all"].mean(axis=0).round(12).tolist(), strict=True)
        return {name: ap for name, ap in rows if ap >= 0}

    def table(self) -> str:
        """The twelve lines that pycocotools prints, which scripts parse."""
        figures, lines = self.figures(), []
        for name, cap, area, iou in statistics(self.max_detections):
            kind = "Recall     (AR)" if name.startswith("AR") else "Precision  (AP)"
            ious = f"{iou:.2f}" if iou else f"{self.ious[0]:.2f}:{self.ious[-1]:.2f}"
            lines.append(
                f" Average {kind} @[ IoU={ious:<9} | area={area:>6} | maxDets={cap:>3} ] = "
                f"{figures[name]:.3f}"
            )
        return "\n".join(lines)


def score(matches: Matches, max_detections: int, ious: np.ndarray = IOU_THRESHOLDS) -> CocoScores:
    """Match again for each range of sizes and each threshold, and take the precision and recall."""
    objects, found, ranks = matches.objects, matches.found, matches.ranks
    num_classes = len(matches.totals)
    min_ious = ious.clip(max=1 - 1e-10)  # as in pycocotools, so that rounding cannot fail IoU 1
    pairs = overlaps(found, objects, min_ious.min(), same_class=True)
    det_areas = geometry.areas(found.boxes)
    scores = CocoScores(max_detections, ious, curves=[], totals={}, ap={}, recall={})

    for area, (least, most) in AREAS.items():
        ignored = objects.crowd | (objects.areas < least) | (objects.areas > most)
        totals = np.bincount(objects.labels[~ignored], minlength=num_classes)
        assigned_gt = assign(pairs, ranks, objects.crowd, ignored, min_ious)
        right = lookup(~ignored, assigned_gt, False)
        counted = right | ((assigned_gt < 0) & (det_areas >= least) & (det_areas <= most))
        by_iou = [
            curves(found.labels[kept], hits[kept], totals)
            for hits, kept in zip(right, counted, strict=True)
        ]
        if area == "all":
            scores.curves.extend(by_iou)
        scores.totals[area] = totals
        scores.ap[area] = np.stack([each.ap() for each in by_iou])
        for cap in {figure.cap for figure in statistics(max_detections) if figure.area == area}:
            within_cap = right & (ranks < cap)
            counts = [np.bincount(found.labels[hits], minlength=num_classes) for hits in within_cap]
            scores.recall[area, cap] = np.stack(counts) / np.where(totals > 0, totals, np.nan)
    return scores
