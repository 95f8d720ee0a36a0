"""Which images `evaluate` scores, and what it tells the user about the scores and the model."""

import copy
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from mmengine.config import Config

from ..config import data_setup
from ..config.loading import apply_options, load_config
from ..config.parts import coco_datasets
from ..console import announce
from ..data.check import check_data
from ..data.classes import with_classes
from ..data.layout import Layout
from ..data.provenance import TrainedOn
from ..data.sets import Split, for_scoring
from ..errors import UserError
from ..evaluation.report.analysis import ModelFacts
from ..inference.detector import Detector
from .results import METRICS


def with_class_names(named: Any, path: Path, read: Callable[[], Layout | None]) -> Config:
    """Load the config that is `named`. If the weights have no class names, the data gives them."""
    from ..checkpoints.files import read_checkpoint

    config = load_config(named)
    is_known = (
        data_setup.configured_classes(config, "test") or read_checkpoint(path).settings.classes
    )
    if not is_known and (layout := read()):
        data_setup.use_classes(config, next(iter(layout.splits.values())).classes)
    return config


def choose_split(
    config: Config,
    detector: Detector,
    layout: Layout | None,
    name: str | None,
    options: Mapping[str, Any],
) -> tuple[str, Split | None]:
    """Find the split called `name`, and make sure that the config has a test loader and evaluator.

    They get the split's labels later, from `check_and_use_split`. Without a `layout`, the config
    names the data, and its loader and evaluator for `name` become the test ones. The `Split` is
    None if the config names several datasets, or a dataset class of the user's own.
    """
    if layout is None:
        name = "test" if name != "val" and _has_own_test_set(config) else "val"
        if not config.get(f"{name}_dataloader"):
            raise UserError(
                f"The model's file does not say where its {name} data is. Give it with --data DIR."
            )
        for part in ("dataloader", "evaluator"):
            config[f"test_{part}"] = copy.deepcopy(config.get(f"{name}_{part}"))
    config.test_dataloader = config.get("test_dataloader") or dict(dataset=dict(type="CocoDataset"))
    config.test_evaluator = config.get("test_evaluator") or dict(type="CocoMetric")
    apply_options(config, options)
    data_setup.use_own_readers(config)
    record = TrainedOn.read(detector.backend.trained_on)
    if layout is not None:
        return for_scoring(layout.splits, name, record)
    datasets = coco_datasets(config, "test")
    if len(datasets) != 1:
        return str(name), None
    labels = data_setup.read_dataset(datasets[0], "test", detector.settings.oriented)
    side = datasets[0].get("part")
    return str(name), for_scoring({"train": labels}, side, record)[1] if side else Split(labels)


def _has_own_test_set(config: Config) -> bool:
    """A run with no test split stores its validation split as the test set."""
    test, val = ((config.get(f"{role}_dataloader") or {}) for role in ("test", "val"))
    return bool(test) and test.get("dataset") != val.get("dataset")


def check_and_use_split(
    config: Config, detector: Detector, name: str, split: Split, layout: Layout | None
) -> Split:
    """Give `split` the detector's classes, check it, and hand it to the config's test loader."""
    labels = with_classes(with_classes(split.labels, detector.only), detector.classes)
    split = replace(split, labels=labels)
    notes, stride = layout.notes if layout else (), data_setup.finest_stride(config)
    announce(check_data({name: split}, notes, detector.size, stride, detector.tile).summary())
    if layout is not None:
        data_setup.use_split(config, "test", split)
    else:
        data_setup.hand_over(config, "test", coco_datasets(config, "test")[0], split)
    data_setup.use_classes(config, detector.classes)
    return split


def warnings_about(split: Split, detector: Detector) -> list[str]:
    """Warn of anything that makes the scores on `split` too high or too low."""
    warnings = [TrainedOn.read(detector.backend.trained_on).warning(split.labels, split.part)]
    most = int(split.labels.image_counts().max())
    if not detector.tile and most > (detector.max_det or most):
        warnings.append(
            f"An image has {most} objects, but the model keeps at most {detector.max_det} "
            "detections, which lowers its score. Raise that limit with --max-det."
        )
    return list(filter(None, warnings))


def model_facts(detector: Detector, path: Path) -> ModelFacts:
    """What the report's next steps need. An ONNX file has no training history."""
    from ..checkpoints.files import read_checkpoint
    from ..engine.history import headline

    facts = ModelFacts(detector.size, detector.tile, detector.max_det, detector.limits.iou)
    if (config := detector.backend.config) is None:
        return facts
    facts = replace(facts, is_dinov2="dinov2" in str(config.model.get("backbone")))
    meta = read_checkpoint(path).meta
    # Another program's checkpoint has no history, and metrics.json may be missing or another file.
    with suppress(OSError, AttributeError, LookupError, TypeError, ValueError):
        rows = [row | headline(row) for row in meta["history"] if "AP" in headline(row)]
        planned = int(meta["plain_config"]["train_cfg"]["max_epochs"] or 0)
        facts = replace(facts, history=rows, planned_epochs=planned)
        # best.pth ends at its own epoch. The run's metrics.json has the last epoch too.
        last, best = json.loads(path.with_name(METRICS).read_bytes()), rows[-1]
        if (last["best/epoch"], last["best/coco/bbox_mAP"]) == (best["epoch"], best["AP"]):
            facts = replace(facts, history=[*rows, last | headline(last)])
    return facts
