"""Pointing a config at data, and fitting it to what the data holds."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any

from mmengine.config import Config

from ..data.check import Report, check_data
from ..data.layout import Split
from ..errors import UserError
from .loading import LOADERS, entries, is_type, use_own
from .size import input_size


def use_own_readers(config: Config) -> None:
    """Let the one reader serve a config that names mmdet's COCO dataset and metric."""
    use_own([config.get(loader) for loader in LOADERS], "CocoDataset")
    use_own([config.get("val_evaluator"), config.get("test_evaluator")], "CocoMetric")
    for hook in entries(config.get("custom_hooks")):  # a dataset does this for its own pipeline
        use_own(hook.get("switch_pipeline"), "LoadImageFromFile")


def datasets(config: Config, role: str) -> list[Any]:
    """The COCO datasets under the 'train', 'val' or 'test' loader, through any wrappers."""
    return [e for e in entries(config.get(f"{role}_dataloader")) if is_type(e, "CocoDataset")]


def metrics(config: Config, role: str) -> list[Any]:
    """The COCO metrics of the 'val' or 'test' evaluator."""
    return [e for e in entries(config.get(f"{role}_evaluator")) if is_type(e, "CocoMetric")]


def use_split(config: Config, role: str, split: Split) -> None:
    """Point one loader, and its evaluator, at `split`."""
    for key in (f"{role}_dataloader", f"{role}_evaluator"):
        if config.get(key):  # `test_dataloader = val_dataloader` may be one object
            config[key] = copy.deepcopy(config[key])
    found = datasets(config, role)
    if len(found) != 1:
        raise UserError(
            f"{config.filename}: --data needs one CocoDataset in {role}_dataloader, but there are "
            f"{len(found)}. Name the files in the config, and leave --data out."
        )
    found[0].update(split.dataset_fields())
    for metric in metrics(config, role):
        metric.update(split.metric_fields())


def configured_splits(config: Config, roles: Sequence[str]) -> dict[str, Split]:
    """The files that the config itself names for these loaders."""
    splits = {}
    for role in roles:
        for number, dataset in enumerate(datasets(config, role)):
            split = Split.of_dataset(dataset)
            if not split.ann_file.exists():
                raise UserError(
                    f"{split.ann_file}: no such file, and the config reads its {role} labels from "
                    "there. Put the data there, or point at your own with --data DIR."
                )
            splits[f"{role} {number + 1}" if number else role] = split
    return splits


def configured_classes(config: Config, role: str) -> Sequence[str] | None:
    """The class names that the config gives a loader, if any."""
    for dataset in datasets(config, role):
        if names := (dataset.get("metainfo") or {}).get("classes"):
            return [names] if isinstance(names, str) else names
    return None


def use_classes(config: Config, classes: Sequence[str]) -> None:
    """Give every dataset the same classes, in the same order."""
    for role in ("train", "val", "test"):
        for dataset in datasets(config, role):
            dataset["metainfo"] = {**(dataset.get("metainfo") or {}), "classes": tuple(classes)}


def set_num_classes(config: Config, count: int) -> None:
    """Size every class layer of the model."""
    for entry in entries(config.model):
        if "num_classes" in entry:
            entry["num_classes"] = count


def finest_stride(config: Config) -> int:
    """The stride of the model's finest level, without building it."""
    if strides := (config.model.get("bbox_head") or {}).get("point_strides"):
        return min(strides)
    # Backbones give their first map at stride 4, and the neck may start from a later one.
    return 4 * 2 ** (config.model.get("neck") or {}).get("start_level", 1)


def check(config: Config, splits: Mapping[str, Split], classes: Sequence[str] | None) -> Report:
    """Check the data, as seen at the config's size."""
    seen = dict(scale=input_size(config), stride=finest_stride(config), tile=config.get("tile"))
    return check_data(dict(splits), classes, **seen)


def detection_cap(most_objects: int) -> int:
    """How many detections of an image to keep and score, given the objects of the fullest one."""
    return 100 if most_objects <= 100 else 100 * math.ceil(most_objects * 1.5 / 100)


def follow_crowding(config: Config, most_objects: int, trained_with: Any = None) -> str:
    """Raise the caps on detections and on scoring to fit the fullest image, and say so.

    They rise to those of the config `trained_with` too, so that its scores can be repeated.
    """
    earlier = [metric.get("max_detections", 0) for metric in metrics(trained_with or {}, "val")]
    cap = max([detection_cap(most_objects), *earlier])
    if cap == 100:
        return ""
    for entry in entries(config.model):
        if 0 < entry.get("max_per_img", 0) < cap:
            entry["max_per_img"] = cap
        if 0 < entry.get("nms_pre", 0) < 10 * cap:
            entry["nms_pre"] = 10 * cap
    for metric in metrics(config, "val") + metrics(config, "test"):
        metric["max_detections"] = max(cap, metric.get("max_detections", 0))
    cause = "As in training," if cap in earlier else f"One image has {most_objects} objects, so"
    return f"{cause} up to {cap} detections are kept and scored."
