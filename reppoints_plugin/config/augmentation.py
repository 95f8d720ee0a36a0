"""What training does to its images."""

import re
from typing import Any

from ..errors import UserError
from .flips import flips
from .parts import datasets


def mosaic_share(config: Any) -> float:
    """The share of training samples that become mosaics, with this config or plain dict."""
    share = config.get("mosaic") or 0
    if not (isinstance(share, int | float) and 0 <= share <= 1):
        raise UserError(f"mosaic={share!r} is no share of the samples. Give one from 0 to 1.")
    # Each part of a mosaic of tiles would decode another large image.
    mixed_already = any(name.endswith("Mosaic") for name in _steps(config))
    return 0 if config.get("tile") or mixed_already else share


def describe_augmentation(config: Any) -> str:
    """Name the training steps that do more than load, resize to one size and pack."""
    names = [name for name in _steps(config) if not re.match("Load|Pack|Resize$|Pad$", name)]
    names += ["mosaic"] if mosaic_share(config) else []
    hint = " (--no-flip turns mirroring off)" if flips(config) else ""
    return f"Augmentation: {', '.join(dict.fromkeys(names)) or 'none'}{hint}."


def _steps(config: Any) -> list[str]:
    pipelines = (dataset.get("pipeline", ()) for dataset in reversed(datasets(config, "train")))
    return [str(step["type"]).rpartition(".")[2] for pipeline in pipelines for step in pipeline]
