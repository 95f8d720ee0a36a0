"""Reads a model's settings from the config, once, when the run starts."""

from collections.abc import Sequence
from typing import Any

from ..settings import COCO_DETECTIONS, Settings, as_tile
from .augmentation import flips
from .oriented import is_oriented
from .parts import coco_metrics
from .size import validated_size


def settings_of(config: Any, classes: Sequence[str] = ()) -> Settings:
    """The settings that a run with this config, or plain dict, trains and validates with."""
    caps = (metric.get("max_detections", 0) for metric in coco_metrics(config, "val"))
    cap = max(caps, default=0)
    return Settings(
        classes=tuple(classes),
        oriented=is_oriented(config),
        size=validated_size(config),
        tile=as_tile(config.get("tile")),
        flip=flips(config),
        max_detections=cap if cap > COCO_DETECTIONS else None,
    )
