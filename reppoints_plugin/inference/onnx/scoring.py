"""Scoring an exported file with the dataset and the metric that score a checkpoint."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mmengine.logging import MMLogger

from ...data.dataset import CocoDataset
from ...data.images import read_image
from ...data.layout import Split
from ...evaluation.metric import CocoMetric
from ...progress import track
from ..adapters import to_instances
from ..ahead import ahead
from ..detector import Detector, Prepared


@contextmanager
def _warnings_only() -> Iterator[None]:
    """With no runner, and so no log file, mmengine would log to the screen."""

    def is_warning(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.WARNING

    logger = MMLogger.get_current_instance()
    logger.addFilter(is_warning)
    try:
        yield
    finally:
        logger.removeFilter(is_warning)


@_warnings_only()
def score_onnx(
    detector: Detector, split: Split, **metric_options: Any
) -> tuple[dict[str, float], CocoMetric]:
    """Give the scores on `split`, and the metric, which has their `table` and `notes`."""
    meta = dict(classes=detector.classes)
    dataset = CocoDataset(**split.dataset_fields(), metainfo=meta, test_mode=True)
    metric = CocoMetric(**split.metric_fields(), **metric_options)
    metric.dataset_meta = meta

    def read(index: int) -> tuple[dict[str, Any], Prepared]:
        info = dataset.get_data_info(index)
        return info, detector.prepare(read_image(info["img_path"], (info["width"], info["height"])))

    for future in track(ahead(read, range(len(dataset))), "scoring", len(dataset)):
        info, image = future.result()
        (found,) = detector.detect([image], detector.backend.score_floor)
        metric.process(None, [dict(info, pred_instances=to_instances(found))])
    return metric.evaluate(len(dataset)), metric
