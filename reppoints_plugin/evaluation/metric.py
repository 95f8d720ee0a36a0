"""mmdet's `CocoMetric` on the normalising reader and our matcher."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from mmdet.evaluation import CocoMetric as MMDetCocoMetric
from mmengine.logging import print_log

from .. import geometry
from ..data.annotations import Annotations
from ..data.classes import with_classes
from ..data.notes import listing
from ..data.records import Id, id_key, id_order
from ..data.sets import Split, read_named
from ..data.transforms import require_local_files
from ..errors import UserError
from ..files import atomic_write, check_outputs
from ..registry import METRICS
from .coco_ap import score, statistics
from .dota_ap import dota_ap50
from .matching import Matches, ScoredBoxes, match
from .report.page import render
from .results_file import write_results
from .threshold import best_threshold

_OWNER = "test"


class _ImageResult(NamedTuple):
    image_id: Id
    path: str | None
    size: tuple[int, int] | None  # (width, height) of the image that the model saw
    labels: np.ndarray
    boxes: np.ndarray
    scores: np.ndarray
    points: np.ndarray


@METRICS.register_module()
class CocoMetric(MMDetCocoMetric):
    """Box AP, `AP/<class name>`, and `score_thr`, the threshold with the best F1.

    Detections that have `corners` are scored on those, and also give `dota_mAP_50`.

    Takes the arguments of mmdet's class too. The labels are matched by name to
    `dataset_meta['classes']`. After scoring, the main process has pycocotools' summary in `table`,
    and what the user should be told in `notes`.

    Args:
        ann_file: The labels that the dataset reads. They are read once, here.
        image_dir, label_format, subset, more_labels, oriented: As for `read_named`.
        part: Says that the dataset is one side of the automatic split of `ann_file`.
        split: The labels, if the caller has already read them.
        max_detections: How many detections of a class are scored in one image.
        predictions_file: Where to write the detections, in COCO's results format.
        report_file: Where to write the report, as one HTML file.
        report_title: The report's heading.
        warnings: What the report should say of the scores, beside the metric's own notes.
        proposal_nums: mmdet's way to raise the cap: its largest value does so here.
        collect_device: 'gpu' gathers over the process group, on gloo too, with no shared folder.
    """

    def __init__(
        self,
        ann_file: str | Path | None = None,
        metric: str | Sequence[str] = "bbox",
        *,
        image_dir: str | Path | None = None,
        label_format: str | None = None,
        subset: str | None = None,
        more_labels: Sequence[Mapping[str, Any]] = (),
        oriented: bool = False,
        part: str | None = None,
        split: Split | None = None,
        max_detections: int = 100,
        predictions_file: str | Path | None = None,
        report_file: str | Path | None = None,
        report_title: str = "Detection report",
        warnings: Sequence[str] = (),
        proposal_nums: Sequence[int] = (),
        format_only: bool = False,
        collect_device: str = "gpu",
        **kwargs: Any,
    ) -> None:
        if ann_file is None:
            raise UserError("CocoMetric has no ann_file. Give it the file that the dataset reads.")
        if ([metric] if isinstance(metric, str) else list(metric)) != ["bbox"]:
            raise UserError(f"CocoMetric scores boxes, not metric={metric!r}. Set metric='bbox'.")
        if max_detections < 1:
            raise UserError(f"CocoMetric has max_detections={max_detections}. Set it to 1 or more.")
        require_local_files("CocoMetric", kwargs.get("backend_args"))
        super().__init__(collect_device=collect_device, **kwargs)
        self.ann_file = Path(ann_file)
        self.part = part
        self.max_detections = max([max_detections, *proposal_nums])
        self.format_only = format_only
        self.report_file = None if format_only or not report_file else Path(report_file)
        self.report_title, self.warnings = report_title, warnings
        prefixed = self.outfile_prefix and f"{self.outfile_prefix}.bbox.json"
        self.results_files = [Path(path) for path in (predictions_file, prefixed) if path]
        self.table = ""
        self.notes: list[str] = []

        self.ious = np.atleast_1d(np.asarray(self.iou_thrs, dtype=float))
        if not (self.ious.size and ((self.ious > 0) & (self.ious <= 1)).all()):
            raise UserError(
                f"CocoMetric has iou_thrs={self.iou_thrs}. Give values above 0 and at most 1."
            )
        known = [statistic.name for statistic in statistics(self.max_detections)]
        self.items = list(self.metric_items or known[:6])
        if unknown := [item for item in self.items if item not in known]:
            raise UserError(
                f"CocoMetric has no metric_items {listing(unknown)}. Choose from {known}."
            )
        if format_only and not self.results_files:
            raise UserError("CocoMetric has format_only but nowhere to write. Set outfile_prefix.")
        # A bad file is reported now, and not after the model has seen every image.
        check_outputs(filter(None, [*self.results_files, self.report_file]), _OWNER)
        where = ann_file, image_dir, label_format, subset, more_labels, oriented
        self.labels = split.labels if split else read_named(*where)
        if not format_only:
            self.labels.require_objects()

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        for sample in data_samples:
            found, shape = sample["pred_instances"], sample.get("ori_shape")
            labels = found["labels"].cpu().numpy().astype(int)
            boxes, scores = _floats(found["bboxes"]), _floats(found["scores"])
            if "corners" in found:
                boxes = _floats(found["corners"]).reshape(-1, geometry.ORIENTED)
            points = _floats(found["points"]) if "points" in found else np.empty((len(boxes), 0, 2))
            size = None if shape is None else (shape[1], shape[0])
            image = sample["img_id"], sample.get("img_path"), size
            self.results.append(_ImageResult(*image, labels, boxes, scores, points))

    def compute_metrics(self, results: list[Any]) -> dict[str, float]:
        data = with_classes(self.labels, (self.dataset_meta or {}).get("classes"))
        # mmengine hands named tuples back as plain ones.
        seen = _by_place(data, [_ImageResult(*result) for result in results])
        self.notes = list(self.warnings)
        found = self._finite(_joined(seen))
        self._write_results(data, seen, found)
        metrics = {} if self.format_only else self._score(data, seen, found)
        for note in self.notes:
            print_log(note, logger="current")
        return metrics

    def _finite(self, found: ScoredBoxes) -> ScoredBoxes:
        finite = np.isfinite(found.boxes).all(axis=1) & np.isfinite(found.scores)
        if finite.all():
            return found
        self.notes.append(
            f"{(~finite).sum():,} of {len(finite):,} detections are NaN or infinite, and are left "
            "out. If this is in mixed precision, score without it."
        )
        return found.take(finite)

    def _write_results(
        self, data: Annotations, seen: dict[int, _ImageResult], found: ScoredBoxes
    ) -> None:
        sizes = {place: result.size for place, result in seen.items()}
        for path in self.results_files:
            write_results(path, _OWNER, data, found, sizes)
            labels = np.unique(found.labels)
            if lacking := [data.classes[i] for i in labels if data.category_ids[i] is None]:
                self.notes.append(
                    f"{path} leaves out {listing(lacking)}: {data.path} has no id for them."
                )

    def _score(
        self, data: Annotations, seen: dict[int, _ImageResult], found: ScoredBoxes
    ) -> dict[str, float]:
        objects = data.objects.take(np.isin(data.objects.images, list(seen)))
        data.require_objects()
        if objects.crowd.all():
            raise UserError(
                f"{data.path}: the {len(seen):,} images that were scored have no objects, so "
                "there is no AP. Score more of the set."
            )
        if self.part is None and len(seen) < len(data.images):
            self.notes.append(
                f"{data.path}: {len(seen):,} of its {len(data.images):,} images were scored."
            )
        matches = match(objects, found, len(data.classes), self.max_detections)
        self.notes += _why_ap_is_0(matches)
        scores = score(matches, self.max_detections, self.ious)
        score_thr = best_threshold(matches)
        self.table, dota = scores.table(), {}
        if geometry.is_oriented(found.boxes):
            dota["dota_mAP_50"] = ap50 = dota_ap50(objects, found, len(data.classes))
            self.table += f"\n DOTA's AP50, at 11 levels of recall = {ap50:.3f}"
        print_log("\n" + self.table, logger="current")
        if self.report_file:
            paths = {place: result.path for place, result in seen.items()}
            page = render(self.report_title, data, paths, matches, scores, score_thr, self.notes)
            with atomic_write(self.report_file, _OWNER) as file:
                file.write(page)

        figures, by_class = scores.figures(), scores.by_class(data.classes)
        metrics = {f"bbox_{item}": figures[item] for item in self.items} | dota
        metrics |= {f"AP/{name}": ap for name, ap in by_class.items()}
        if self.classwise:
            metrics |= {f"{name}_precision": ap for name, ap in by_class.items()}
        return metrics if score_thr is None else metrics | {"score_thr": score_thr}


def _floats(tensor: Any) -> np.ndarray:
    return tensor.detach().float().cpu().numpy()


def _by_place(data: Annotations, results: Sequence[_ImageResult]) -> dict[int, _ImageResult]:
    """Key results by their image's place in `data`, and refuse those made on other data."""
    places = {id_key(image.id): place for place, image in enumerate(data.images)}
    seen = {}
    # pycocotools breaks ties between scores by image id.
    for result in sorted(results, key=lambda result: id_order(result.image_id)):
        place = places.get(id_key(result.image_id))
        if place is None or (result.size and data.images[place].size not in (None, result.size)):
            raise UserError(
                f"{data.path}: the dataset's image with id {result.image_id!r} is not in it, or "
                "has another size. Give the evaluator the same ann_file as the dataset."
            )
        if result.labels.max(initial=0) >= len(data.classes):
            raise UserError(
                f"{data.path}: the model has more classes than the {len(data.classes)} named for "
                "it. List the model's classes in the dataset's metainfo."
            )
        seen[place] = result
    if not seen:
        raise UserError(f"{data.path}: no image was scored. Check the dataset's indices.")
    return seen


def _joined(seen: dict[int, _ImageResult]) -> ScoredBoxes:
    results = list(seen.values())
    # An image with no detections need not say how many points one has.
    points = [result.points for result in results if len(result.points)]
    return ScoredBoxes(
        images=np.repeat(list(seen), [len(result.labels) for result in results]),
        labels=np.concatenate([result.labels for result in results]),
        boxes=np.concatenate([result.boxes for result in results], dtype=float),
        scores=np.concatenate([result.scores for result in results], dtype=float),
        points=np.concatenate(points or [np.empty((0, 0, 2))]),
    )


def _why_ap_is_0(matches: Matches) -> list[str]:
    if len(matches.found.scores) == 0:
        return [
            "The model detected nothing, so AP is 0: no score passed model.test_cfg.score_thr. "
            "That is usual after only a few steps of training; train for more epochs."
        ]
    if not matches.right.any():
        return [
            f"None of the model's {len(matches.found.scores):,} detections lies on an object of "
            "its class, so AP50 is 0. Train for more epochs, or check that these labels are of the "
            "kind that it learned."
        ]
    return []
