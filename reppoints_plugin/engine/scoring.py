"""From a checkpoint and a data folder to scores."""

import copy
from pathlib import Path

from mmengine.config import Config

from ..checkpoints.files import Checkpoint
from ..config import data_setup
from ..config.loading import is_type
from ..data.layout import find_layout
from ..errors import UserError
from .training import announce

PREDICTIONS = "predictions.json"


def prepare_scoring(
    config: Config, checkpoint: Checkpoint, data: Path | None, split: str | None
) -> None:
    """Fit `config`, in place, to score `checkpoint` on one split and write its predictions."""
    if split == "val" and data is None:
        config.test_dataloader = copy.deepcopy(config.val_dataloader)
        config.test_evaluator = copy.deepcopy(config.get("val_evaluator"))
    config.test_evaluator = config.get("test_evaluator") or dict(type="CocoMetric")
    config.test_cfg = config.get("test_cfg") or dict(type="TestLoop")
    for key in ("train", "val"):
        config[f"{key}_dataloader"] = config[f"{key}_cfg"] = None
    config.val_evaluator = config.optim_wrapper = config.param_scheduler = None
    config.custom_hooks = [h for h in config.get("custom_hooks") or [] if not is_type(h, "EMAHook")]
    config.load_from, config.resume = str(checkpoint.path), False
    data_setup.use_own_readers(config)

    if data is not None:
        layout = find_layout(data)
        split = split or ("test" if "test" in layout else "val")
        if split not in layout:
            raise UserError(
                f"{data}: has no {split} split, only {', '.join(layout)}. Change --split."
            )
        data_setup.use_split(config, "test", layout[split])
    splits = data_setup.configured_splits(config, ["test"])
    if not splits:  # a dataset of the user's own class
        return
    classes = checkpoint.classes or data_setup.configured_classes(config, "test")
    named = {split or "test": splits["test"]}
    report = data_setup.check(config, named, classes)
    data_setup.use_classes(config, report.classes)
    if data is not None:
        data_setup.set_num_classes(config, len(report.classes))
    follows = data is not None or config.filename is None  # a stored config has no evaluator
    caps = data_setup.follow_crowding(config, report.most_objects) if follows else ""
    for metric in data_setup.metrics(config, "test"):
        metric.setdefault("ann_file", str(splits["test"].ann_file))
        metric.setdefault("part", splits["test"].part)
        metric["predictions_file"] = str(Path(config.work_dir, PREDICTIONS))
    announce(f"Scoring {checkpoint.path} on {splits['test'].ann_file}", report.summary(), caps)
