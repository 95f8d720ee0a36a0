"""mmdet's `CocoMetric` on the normalising reader."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from mmdet.evaluation import CocoMetric as MMDetCocoMetric
from mmengine.logging import print_log

from ..data.annotations import Annotations, read_annotations
from ..data.notes import listing
from ..data.records import Id, id_key
from ..data.transforms import require_local_files
from ..errors import UserError
from ..files import write_json
from ..registry import METRICS
from .coco_ap import Detections, score, statistic_names, to_results


class _Result(NamedTuple):
    image_id: Id
    size: tuple[int, int] | None  # (width, height) of the image that the model saw
    detections: Detections


@METRICS.register_module()
class CocoMetric(MMDetCocoMetric):
    """Box AP, overall and as `AP/<class name>`. Takes the arguments of mmdet's class too.

    The file is matched by name to `dataset_meta['classes']`. After scoring, `table` holds
    pycocotools' summary on the main process.

    Args:
        ann_file: The COCO file that the dataset reads.
        part: 'train' or 'val', as given to the dataset.
        max_detections: How many detections of a class are scored in one image.
        predictions_file: Where to write the detections, in COCO's results format.
        proposal_nums: mmdet's way to raise the cap: its largest value does so here.
        collect_device: 'gpu' gathers over the process group, on gloo too, with no shared folder.
    """

    def __init__(
        self,
        ann_file: str | Path | None = None,
        metric: str | Sequence[str] = "bbox",
        *,
        part: str | None = None,
        max_detections: int = 100,
        predictions_file: str | Path | None = None,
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
        self.predictions_file = predictions_file
        self.format_only = format_only
        self.table = ""

        known = statistic_names(self.max_detections)
        self.items = list(self.metric_items or known[:6])
        if unknown := [item for item in self.items if item not in known]:
            raise UserError(
                f"CocoMetric has no metric_items {listing(unknown)}. Choose from {known}."
            )
        if format_only and not (predictions_file or self.outfile_prefix):
            raise UserError("CocoMetric has format_only but nowhere to write. Set outfile_prefix.")
        # A bad file is reported now, and not after the model has seen every image.
        data = read_annotations(self.ann_file, part=part)
        if not format_only:
            data.require_objects()

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        for sample in data_samples:
            found = sample["pred_instances"]
            boxes, scores, points = (
                found[key].detach().float().cpu().numpy() if key in found else None
                for key in ("bboxes", "scores", "points")
            )
            assert boxes is not None and scores is not None, "predictions need bboxes and scores"
            finite = np.isfinite(boxes).all(axis=1) & np.isfinite(scores)
            detections = Detections(
                boxes[finite],
                scores[finite],
                found["labels"].cpu().numpy()[finite],
                None if points is None else points[finite],
            )
            shape = sample.get("ori_shape")
            size = None if shape is None else (shape[1], shape[0])
            self.results.append(_Result(sample["img_id"], size, detections))

    def compute_metrics(self, results: list[Any]) -> dict[str, float]:
        classes = (self.dataset_meta or {}).get("classes")
        data = read_annotations(self.ann_file, classes, self.part)
        # mmengine hands named tuples back as plain ones.
        detections = _by_place(data, [_Result(i, s, Detections(*d)) for i, s, d in results])
        self._write(data, detections)
        if self.format_only:
            return {}

        data.require_objects()
        if len(detections) < len(data.images):
            message = f"{data.path}: scoring {len(detections)} of its {len(data.images)} images."
            print_log(message, logger="current", level=logging.WARNING)
        scores = score(data, detections, self.max_detections, self.iou_thrs)
        self.table = scores.table
        print_log("\n" + self.table, logger="current")
        metrics = {f"bbox_{item}": scores.overall[item] for item in self.items}
        metrics |= {f"AP/{name}": ap for name, ap in scores.by_class.items()}
        if self.classwise:
            metrics |= {f"{name}_precision": ap for name, ap in scores.by_class.items()}
        return metrics

    def _write(self, data: Annotations, detections: dict[int, Detections]) -> None:
        paths = [self.predictions_file, self.outfile_prefix and f"{self.outfile_prefix}.bbox.json"]
        for path in map(Path, filter(None, paths)):
            write_json(path, to_results(data, detections))
            ids = zip(data.classes, data.category_ids, strict=True)
            if lacking := [name for name, category_id in ids if category_id is None]:
                message = f"{path} leaves out {listing(lacking)}: {data.path} has no id for them."
                print_log(message, logger="current", level=logging.WARNING)


def _by_place(data: Annotations, results: Sequence[_Result]) -> dict[int, Detections]:
    """Key detections by their image's place in `data`, and refuse those made on other data."""
    places = {id_key(image.id): place for place, image in enumerate(data.images)}
    detections = {}
    for image_id, size, found in results:
        place = places.get(id_key(image_id))
        if place is None or (size and data.images[place].size not in (None, size)):
            raise UserError(
                f"{data.path}: the dataset's image with id {image_id!r} is not in it, or has "
                "another size. Give the evaluator the same ann_file and part as the dataset."
            )
        if found.labels.max(initial=0) >= len(data.classes):
            raise UserError(
                f"{data.path}: the model has more classes than the {len(data.classes)} named for "
                "it. List the model's classes in the dataset's metainfo."
            )
        detections[place] = found
    return detections
