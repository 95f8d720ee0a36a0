"""mmdet's `CocoMetric`, with our label readers and our faster matching."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from mmdet.evaluation import CocoMetric as MMDetCocoMetric
from mmengine.logging import print_log

from .. import geometry
from ..data.annotations import Annotations
from ..data.classes import with_classes
from ..data.notes import listing
from ..data.records import id_key, id_order
from ..data.sets import Split, read_named
from ..data.transforms import require_local_files
from ..errors import UserError
from ..files import atomic_write, check_outputs
from ..registry import METRICS
from .coco_ap import score, statistics
from .dota_ap import dota_ap50
from .matching import Matches, ScoredBoxes, match
from .report.analysis import Analysis, ModelFacts
from .report.errors import as_csv
from .report.page import render
from .results_file import write_results
from .threshold import best_threshold

_OWNER = "test"


@METRICS.register_module()
class CocoMetric(MMDetCocoMetric):
    """Box AP, `AP/<class name>`, and `score_thr`, the threshold with the best F1.

    Detections that have `corners` are scored on those, and also give `dota_mAP_50`.

    It also takes the arguments of mmdet's class. Classes are matched by name to
    `dataset_meta['classes']`. After scoring, the main process has pycocotools' summary in `table`,
    messages for the user in `notes`, and the report in `page`.

    Args:
        ann_file: The labels that the dataset reads. They are read once, here.
        image_dir, label_format, subset, more_labels, oriented: As for `read_named`.
        part: 'train' or 'val', if the dataset is that part of the automatic split of `ann_file`.
        split: The labels, if the caller has already read them.
        max_detections: How many detections of a class are scored in one image.
        predictions_file: Where to write the detections, in COCO's results format.
        report_file: Where to write the report, as HTML. NAME_errors.csv is written beside it.
        report_title: The report's heading.
        warnings: More notes for the report.
        model: What the report's next steps should know about the model.
        proposal_nums: As in mmdet, its largest value raises `max_detections`.
        collect_device: 'gpu' gathers results without a shared folder, and also works on a CPU.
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
        model: ModelFacts | None = None,
        proposal_nums: Sequence[int] = (),
        format_only: bool = False,
        collect_device: str = "gpu",
        **kwargs: Any,
    ) -> None:
        if ann_file is None:
            raise UserError("CocoMetric has no ann_file. Give it the file that the dataset reads.")
        if ([metric] if isinstance(metric, str) else list(metric)) != ["bbox"]:
            raise UserError(f"CocoMetric cannot score metric={metric!r}. Set metric='bbox'.")
        if max_detections < 1:
            raise UserError(f"CocoMetric has max_detections={max_detections}. Set it to 1 or more.")
        require_local_files("CocoMetric", kwargs.get("backend_args"))
        super().__init__(collect_device=collect_device, **kwargs)
        self.ann_file = Path(ann_file)
        self.part = part
        self.max_detections = max([max_detections, *proposal_nums])
        self.format_only = format_only
        report = None if format_only or not report_file else Path(report_file)
        self.report_files = (
            [report, report.with_name(f"{report.stem}_errors.csv")] if report else []
        )
        self.report_title, self.warnings, self.model = report_title, warnings, model or ModelFacts()
        prefixed = self.outfile_prefix and f"{self.outfile_prefix}.bbox.json"
        self.results_files = [Path(path) for path in (predictions_file, prefixed) if path]
        self.table = self.page = ""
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
            raise UserError("CocoMetric has format_only, but no output file. Set outfile_prefix.")
        # A bad file is reported now, and not after the model has seen every image.
        check_outputs(self.results_files + self.report_files, _OWNER)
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
            columns = labels, boxes, scores, points
            self.results.append((sample["img_id"], sample.get("img_path"), size, columns))

    def compute_metrics(self, results: list[Any]) -> dict[str, float]:
        data = with_classes(self.labels, (self.dataset_meta or {}).get("classes"))
        data, found = _joined(data, results)
        self.notes = list(self.warnings)
        finite = np.isfinite(found.boxes).all(axis=1) & np.isfinite(found.scores)
        if not finite.all():
            found = found.take(finite)
            self.notes.append(
                f"{(~finite).sum():,} of {len(finite):,} detections are NaN or infinite, and are "
                "left out. If you used --amp, score again without it."
            )
        no_id = [data.classes[i] for i in np.unique(found.labels) if data.category_ids[i] is None]
        for path in self.results_files:
            write_results(path, _OWNER, data, found)
            if no_id:
                self.notes.append(
                    f"{path} omits classes that have no id in {data.path}: {listing(no_id)}."
                )
        metrics = {} if self.format_only else self._score(data, found)
        for note in self.notes:
            print_log(note, logger="current")
        return metrics

    def _score(self, data: Annotations, found: ScoredBoxes) -> dict[str, float]:
        objects, seen, total = data.objects, len(data.images), len(self.labels.images)
        if not data.has_objects:
            raise UserError(
                f"{data.path}: the {seen:,} images that were scored have no objects, so there is "
                "no AP. Score more images."
            )
        if self.part is None and seen < total:
            self.notes.append(f"{data.path}: {seen:,} of its {total:,} images were scored.")
        matches = match(objects, found, len(data.classes), self.max_detections)
        self.notes += _why_ap_is_0(matches)
        scores = score(matches, self.max_detections, self.ious)
        score_thr = best_threshold(matches)
        self.table, dota = scores.table(), {}
        if geometry.is_oriented(found.boxes):
            dota["dota_mAP_50"] = ap50 = dota_ap50(objects, found, len(data.classes))
            self.table += f"\n DOTA's AP50, at 11 levels of recall = {ap50:.3f}"
        print_log("\n" + self.table, logger="current")
        if self.report_files:
            analysis = Analysis(data, matches, scores, score_thr or 0, self.model)
            page = render(analysis, self.report_title, self.notes, self.report_files[1].name)
            contents, self.page = (page, as_csv(data, matches, analysis.errors)), page.decode()
            for path, content in zip(self.report_files, contents, strict=True):
                with atomic_write(path, _OWNER) as file:
                    file.write(content)

        figures, by_class = scores.figures(), scores.by_class(data.classes)
        metrics = {f"bbox_{item}": figures[item] for item in self.items} | dota
        metrics |= {f"AP/{name}": ap for name, ap in by_class.items()}
        if self.classwise:
            metrics |= {f"{name}_precision": ap for name, ap in by_class.items()}
        return metrics if score_thr is None else metrics | {"score_thr": score_thr}


def _floats(tensor: Any) -> np.ndarray:
    return tensor.detach().float().cpu().numpy()


def _joined(data: Annotations, results: list[Any]) -> tuple[Annotations, ScoredBoxes]:
    """The scored images of `data`, with the paths and sizes that the model saw, and their boxes."""
    places = {id_key(image.id): place for place, image in enumerate(data.images)}
    images, paths, seen = list(data.images), [""] * len(data.images), {}
    # pycocotools breaks ties between scores by image id.
    for image_id, path, size, columns in sorted(results, key=lambda result: id_order(result[0])):
        place = places.get(id_key(image_id))
        if place is None or (size and images[place].size not in (None, size)):
            raise UserError(
                f"{data.path}: the dataset's image with id {image_id!r} is not in this file, or "
                "has another size. Give the evaluator the same ann_file as the dataset."
            )
        images[place] = images[place]._replace(size=size or images[place].size)
        paths[place], seen[place] = str(path or ""), columns
    if not seen:
        raise UserError(f"{data.path}: no image was scored. Check the dataset's indices.")
    labels, boxes, scores, points = zip(*seen.values(), strict=True)
    is_seen = np.isin(range(len(images)), list(seen))
    found = ScoredBoxes(
        images=np.repeat(is_seen.cumsum()[list(seen)] - 1, list(map(len, labels))),
        labels=np.concatenate(labels),
        boxes=np.concatenate(boxes, dtype=float),
        scores=np.concatenate(scores, dtype=float),
        # An image with no detections may not have the right number of points for each.
        points=np.concatenate([each for each in points if len(each)] or [np.empty((0, 0, 2))]),
    )
    if found.labels.max(initial=0) >= len(data.classes):
        raise UserError(
            f"{data.path}: the model has more classes than the {len(data.classes)} that are named. "
            "List the model's classes in the dataset's metainfo."
        )
    return replace(data, images=tuple(images), paths=tuple(paths)).select(is_seen), found


def _why_ap_is_0(matches: Matches) -> list[str]:
    if len(matches.found.scores) == 0:
        return [
            "The model detected nothing, so AP is 0: no score is above "
            "model.test_cfg.score_thr. That is usual early in training. Train for more epochs."
        ]
    if not matches.right.any():
        return [
            f"None of the model's {len(matches.found.scores):,} detections is correct, so AP50 is "
            "0. Train for more epochs, or check that the model was trained on data like this."
        ]
    return []
