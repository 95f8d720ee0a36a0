"""Where a config has its datasets, pipelines and metrics. All other code finds them through here.

Each function takes a `Config`, or the same as a plain dict. A role is 'train', 'val' or 'test'.
"""

from collections.abc import Iterator, Mapping
from typing import Any


def is_type(entry: Mapping[str, Any], name: str) -> bool:
    """Whether a config entry names the class `name`, in any scope."""
    return str(entry.get("type")).rpartition(".")[2] == name


def is_from_timm(backbone: Mapping[str, Any]) -> bool:
    """Whether a config entry is one of our backbones that hand their options to timm."""
    return is_type(backbone, "TimmBackbone") or is_type(backbone, "VitPyramid")


def as_list(value: Any) -> list[Any]:
    """The dicts of a setting that may be one dict, a list of them, or None."""
    items = value if isinstance(value, list | tuple) else [value]
    return [item for item in items if isinstance(item, dict)]


def entries(value: Any) -> Iterator[Any]:
    """Yield every dict within `value`, outermost first. Use this where the structure is unknown."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from entries(item)


def datasets(config: Any, role: str) -> list[Any]:
    """The datasets of a role's loader, each wrapper before those that it wraps."""

    def within(holder: Any) -> list[Any]:
        inner = as_list(holder.get("datasets") or holder.get("dataset"))
        return [dataset for each in inner for dataset in (each, *within(each))]

    loaders = as_list(config.get(f"{role}_dataloader"))
    return within(loaders[0]) if loaders else []


def coco_datasets(config: Any, role: str) -> list[Any]:
    """The datasets of a role that are a `CocoDataset`, which our readers load."""
    return [dataset for dataset in datasets(config, role) if is_type(dataset, "CocoDataset")]


def coco_metrics(config: Any, role: str) -> list[Any]:
    """The COCO metrics of a role's evaluator."""
    parts = as_list(config.get(f"{role}_evaluator"))
    metrics = [metric for part in parts for metric in as_list(part.get("metrics", part))]
    return [metric for metric in metrics if is_type(metric, "CocoMetric")]


def pipelines(config: Any, role: str) -> list[Any]:
    """A role's pipelines in the order that they run. Those that hooks switch to come last."""
    found = [dataset.get("pipeline") for dataset in reversed(datasets(config, role))]
    if role == "train":
        found += [hook.get("switch_pipeline") for hook in as_list(config.get("custom_hooks"))]
    return [pipeline for pipeline in found if pipeline]


def steps(pipeline: Any) -> Iterator[Any]:
    """Yield the steps of a pipeline, or of a list of them, with those nested in other steps."""
    if isinstance(pipeline, dict):
        yield pipeline
        yield from steps(pipeline.get("transforms"))
    elif isinstance(pipeline, list | tuple):
        for item in pipeline:
            yield from steps(item)
