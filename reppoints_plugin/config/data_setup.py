"""Points a config at the data, and fits the config to it."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmengine.config import Config

from ..data.annotations import Annotations
from ..data.sets import ROLES, Split, read_named
from ..errors import UserError
from ..settings import CANDIDATES_PER_DETECTION
from .parts import as_list, coco_datasets, coco_metrics, entries, steps


def use_own_readers(config: Config) -> None:
    """Put our dataset, metric and image loader in place of mmdet's, which have the same names."""
    readers = [hook.get("switch_pipeline") for hook in as_list(config.get("custom_hooks"))]
    for role in ROLES:  # Our dataset swaps the loader itself, as mmdet's tools look for its name.
        readers += coco_datasets(config, role) + coco_metrics(config, role)
    for entry in steps(readers):
        scope, _, name = str(entry.get("type")).rpartition(".")
        is_reader = name in ("CocoDataset", "CocoMetric", "LoadImageFromFile")
        if is_reader and scope in ("", "mmdet", "mmcv"):
            entry["type"] = f"reppoints_plugin.{name}"


def use_split(config: Config, role: str, split: Split) -> None:
    """Point the loader and the evaluator of `role` at `split`, and give them its labels."""
    for key in (f"{role}_dataloader", f"{role}_evaluator"):
        if config.get(key):  # `test_dataloader = val_dataloader` may be one object
            config[key] = copy.deepcopy(config[key])
    found = coco_datasets(config, role)
    if len(found) != 1:
        raise UserError(
            f"{config.filename}: --data needs one CocoDataset in {role}_dataloader, but there are "
            f"{len(found)}. Set each ann_file in the config, and remove --data."
        )
    arguments = dict(split.arguments(), split=split)
    for metric in coco_metrics(config, role):
        metric.update(arguments)
    prefix = dict(img=arguments.pop("image_dir"))
    found[0].update(arguments, data_root=None, data_prefix=prefix, held_out=split.held_out)


def hand_over(config: Config, role: str, dataset: Any, split: Split) -> None:
    """Give the labels of `split` to `dataset`, and to the metrics that name the same file."""
    dataset.update(split=split, held_out=split.held_out)
    for metric in coco_metrics(config, role):
        if Path(metric.get("ann_file") or ann_file_of(dataset)).absolute() == ann_file_of(dataset):
            metric.update(ann_file=str(ann_file_of(dataset)), split=split)


def read_dataset(dataset: Any, role: str, oriented: bool) -> Annotations:
    """Read all the labels that a config's `CocoDataset` names."""
    if not dataset.get("ann_file"):
        raise UserError(f"The config names no {role} data. Give the data with --data DIR.")
    if not ann_file_of(dataset).exists():
        raise UserError(
            f"{ann_file_of(dataset)}: there is no such file, but the config expects the {role} "
            "labels there. Put the data there, or give your own data with --data DIR."
        )
    images = Path(dataset.get("data_root") or "", (dataset.get("data_prefix") or {}).get("img", ""))
    options = dataset.get("label_format"), dataset.get("subset"), dataset.get("more_labels", ())
    return read_named(ann_file_of(dataset), images, *options, oriented)


def ann_file_of(dataset: Any) -> Path:
    """The labels that a config's `CocoDataset` names."""
    return Path(dataset.get("data_root") or "", dataset.get("ann_file", "")).absolute()


def configured_classes(config: Config, role: str) -> Sequence[str] | None:
    """The class names that the config gives a loader, if any."""
    for dataset in coco_datasets(config, role):
        if names := (dataset.get("metainfo") or {}).get("classes"):
            return [names] if isinstance(names, str) else names
    return None


def use_classes(config: Config, classes: Sequence[str]) -> None:
    """Give every dataset the same classes, in the same order."""
    for role in ROLES:
        for dataset in coco_datasets(config, role):
            dataset["metainfo"] = {**(dataset.get("metainfo") or {}), "classes": tuple(classes)}


def fit_model(config: Config, num_classes: int, max_detections: int | None = None) -> None:
    """Set the model's number of classes, and raise its limits to `max_detections`."""
    cap = max_detections or 0
    for entry in entries(config.model):
        if "num_classes" in entry:
            entry["num_classes"] = num_classes
        if 0 < entry.get("max_per_img", 0) < cap:
            entry["max_per_img"] = cap
        if 0 < entry.get("nms_pre", 0) < CANDIDATES_PER_DETECTION * cap:
            entry["nms_pre"] = CANDIDATES_PER_DETECTION * cap


def raise_scoring_cap(config: Config, max_detections: int) -> None:
    """Let the config's metrics score at least `max_detections` in an image."""
    for metric in coco_metrics(config, "val") + coco_metrics(config, "test"):
        metric["max_detections"] = max(max_detections, metric.get("max_detections", 0))


def finest_stride(config: Config) -> int:
    """The stride of the model's finest level, without building it."""
    model = config.get("model") or {}
    if strides := (model.get("bbox_head") or {}).get("point_strides"):
        return min(strides)
    # Backbones give their first map at stride 4, and the neck may start from a later one.
    return 4 * 2 ** (model.get("neck") or {}).get("start_level", 1)
