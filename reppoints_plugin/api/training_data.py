"""Chooses the training and validation images, and fits the config to them."""

from collections.abc import Sequence
from typing import Any

from mmengine.config import Config

from ..config import data_setup
from ..config.oriented import is_oriented
from ..config.parts import coco_datasets
from ..config.size import input_size
from ..console import announce
from ..data.annotations import Annotations
from ..data.check import check_data
from ..data.classes import with_classes
from ..data.layout import Layout
from ..data.provenance import TrainedOn
from ..data.sets import ROLES, Split, chosen_classes, for_training, side_of
from ..errors import UserError
from ..settings import detection_cap

# All labels of each `CocoDataset` in a config, by the dataset's role and its index in that role.
Configured = dict[tuple[str, int], Annotations]


def read_configured(config: Config) -> Configured:
    """Read the labels that the config itself names for training and validation."""
    return {
        (role, number): data_setup.read_dataset(dataset, role, is_oriented(config))
        for role in ("train", "val")
        for number, dataset in enumerate(coco_datasets(config, role))
    }


def fit_to_data(
    config: Config,
    layout: Layout | None,
    configured: Configured,
    wanted: Sequence[str] | None,
    record: TrainedOn | None,
    resuming: bool,
) -> Sequence[str]:
    """Check the data, pass it to the config's loaders, and return its classes.

    With a `layout` from `--data`, the data decides the model's classes and detection limits.

    Args:
        wanted: The classes that `--classes` names.
        record: The training data's record from the checkpoint that is fine-tuned or resumed.
    """
    data_setup.use_own_readers(config)
    classes = data_setup.configured_classes(config, "train")
    if not (layout or configured):  # We cannot check a custom dataset class.
        if wanted:
            raise UserError("--classes needs --data, or a config with a CocoDataset.")
        return classes or ()
    first = layout.splits["train"] if layout else next(iter(configured.values()))
    classes = classes if classes and wanted is None else chosen_classes(first, wanted)
    if layout:
        splits = for_training(layout.splits, classes, record, resuming)
        has_test = "test" in splits and splits["test"].labels.has_objects
        for role, name in zip(ROLES, ("train", "val", "test" if has_test else "val"), strict=True):
            if config.get(f"{role}_dataloader"):
                data_setup.use_split(config, role, splits[name])
    else:
        splits = _configured_splits(config, configured, classes, record, resuming)
    stride, tile = data_setup.finest_stride(config), config.get("tile")
    report = check_data(splits, layout.notes if layout else (), input_size(config), stride, tile)
    announce(report.summary())
    data_setup.use_classes(config, classes)
    cap = detection_cap(report.most_objects) if layout else None
    if layout or wanted:
        data_setup.fit_model(config, len(classes), cap)
    if cap:
        data_setup.raise_scoring_cap(config, cap)
        announce(
            f"One image has {report.most_objects} objects, so up to {cap} detections are kept and "
            "scored."
        )
    if record and not resuming and "val" in splits:
        announce(record.warning(splits["val"].labels, splits["val"].part))
    return classes


def _configured_splits(
    config: Config,
    configured: Configured,
    classes: Sequence[str],
    record: TrainedOn | None,
    resuming: bool,
) -> dict[str, Split]:
    """Give each dataset its labels, or the part of the automatic split that it names."""
    splits: dict[str, Split] = {}
    for (role, number), labels in configured.items():
        dataset: Any = coco_datasets(config, role)[number]
        part, listed = dataset.get("part"), dataset.get("held_out", "")
        if part in ("train", "val") and (resuming or not listed):
            split = for_training({"train": labels}, classes, record, resuming)[part]
        else:
            split = side_of(with_classes(labels, classes), part, listed)
        data_setup.hand_over(config, role, dataset, split)
        splits[f"{role} {number + 1}" if number else role] = split
    return splits
