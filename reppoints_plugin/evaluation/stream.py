"""Running a `Detector` on a dataset, and passing its detections to the metrics."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from mmdet.evaluation import DumpDetResults
from mmengine import dist
from mmengine.config import Config
from mmengine.evaluator import Evaluator
from mmengine.logging import MMLogger
from mmengine.registry import EVALUATOR, init_default_scope

from ..config.loading import building
from ..console import announce
from ..data.images import read_image
from ..files import atomic_path
from ..inference.adapters import labelled_sample, to_instances
from ..inference.ahead import ahead
from ..inference.detector import Detector, Prepared
from ..inference.passes import fitting_batch
from ..inference.results import Detections
from ..inference.showing import PictureFolder, Window
from ..progress import Progress
from ..registry import DATASETS

Viewer = Callable[[Path, Detections], None]


def score_dataset(
    detector: Detector, dataset: Any, evaluator: Evaluator, viewers: Sequence[Viewer] = ()
) -> dict[str, float]:
    """Score an mmengine dataset. Processes share the images, and each returns the scores.

    The metrics get all detections above the config's threshold, at which AP is measured. The
    `viewers` get each image's path, and the detections above the detector's own threshold.
    """

    def read(index: int) -> tuple[dict[str, Any], Prepared]:
        info = dataset.get_data_info(index)
        size = (info["width"], info["height"]) if info.get("width") else None
        return info, detector.prepare_pixels(read_image(info["img_path"], size))

    share = range(dist.get_rank(), len(dataset), dist.get_world_size())
    images = (future.result() for future in ahead(read, share, detector.read_ahead))
    results = detector.run(images, detector.limits.score_thr, keep_lowered=True)
    for info, found in Progress(results, desc="scoring", total=len(share), disable=share.start > 0):
        about = dict(img_id=info.get("img_id"), img_path=info["img_path"])
        about["ori_shape"] = found.image.shape[:2]
        box_width = 4 if found.corners is None else 8
        sample = labelled_sample(about, info.get("instances", ()), box_width)
        sample.pred_instances = to_instances(vars(found))
        evaluator.process([sample])
        for viewer in viewers:
            viewer(Path(info["img_path"]), found[found.scores > detector.score_thr])
    return evaluator.evaluate(len(dataset))


def score_test_set(
    detector: Detector,
    config: Config,
    out: str | Path | None = None,
    show_dir: str | Path | None = None,
    show: bool = False,
    wait_time: float = 2,
) -> tuple[dict[str, float], int, list[Any]]:
    """Score the config's test set with its test evaluator, and print the table of COCO's figures.

    Returns the scores, the number of images and the metrics. `evaluate` explains the arguments.
    """
    init_default_scope("mmdet")
    asked = config.test_dataloader.get("batch_size", 1)
    detector.batch_size = asked if asked > 1 else fitting_batch(detector.size, detector.device)
    with _warnings_only(), ExitStack() as stack:
        with building("test set"):
            dataset = DATASETS.build(dict(config.test_dataloader.dataset))
            evaluator = _build_evaluator(config.test_evaluator)
        viewers: list[Viewer] = []
        if show:
            viewers.append(stack.enter_context(closing(Window(wait_time))))
        if show_dir:
            paths = (Path(dataset.get_data_info(i)["img_path"]) for i in range(len(dataset)))
            viewers.append(PictureFolder(show_dir, paths))
            dist.barrier()  # `PictureFolder` deletes unfinished files, so nobody may write yet.
        if out:  # every process gathers, but only the first writes
            if dist.is_main_process():
                out = stack.enter_context(atomic_path(out, "test", suffix=".pkl"))
            evaluator.metrics.append(_Dump(str(out), collect_device="gpu"))
        evaluator.dataset_meta = dataset.metainfo
        scores = score_dataset(detector, dataset, evaluator, viewers)
    announce(*(getattr(metric, "table", "") for metric in evaluator.metrics))
    return scores, len(dataset), evaluator.metrics


def _build_evaluator(config: Any) -> Evaluator:
    """A config gives one metric, a list of them, or an evaluator that has `metrics`."""
    if "metrics" in config:
        return EVALUATOR.build({"type": "Evaluator", **config})
    return Evaluator(config)


class _Dump(DumpDetResults):
    default_prefix = "dump"  # without one, mmengine warns


@contextmanager
def _warnings_only() -> Iterator[None]:
    """Hide mmengine's information messages, which go to the screen when there is no log file."""

    def is_warning(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.WARNING

    logger = MMLogger.get_current_instance()
    logger.addFilter(is_warning)
    try:
        yield
    finally:
        logger.removeFilter(is_warning)
