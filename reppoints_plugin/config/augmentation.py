"""The augmentation of a training run: mosaics, and whether images are flipped."""

import re
from collections.abc import Sequence
from typing import Any

from ..errors import UserError
from .parts import datasets, is_type, pipelines, steps

# mmdet's flip, Albu's, and our rotation, which also turns left into right.
_FLIPS = ("RandomFlip", "HorizontalFlip", "VerticalFlip", "Flip", "RandomRotate")
_SIDES = {"left": "right", "l": "r", "左": "右"}


def mosaic_share(config: Any) -> float:
    """The fraction of training samples that become mosaics. `config` may be a plain dict."""
    share = config.get("mosaic") or 0
    if not (isinstance(share, int | float) and 0 <= share <= 1):
        raise UserError(f"mosaic must be a number from 0 to 1, but it is {share!r}.")
    # Each part of a mosaic of tiles would decode another large image.
    mixed_already = any(name.endswith("Mosaic") for name in _steps(config))
    return 0 if config.get("tile") or mixed_already else share


def describe_augmentation(config: Any) -> str:
    """Name the training steps that do more than load, resize to one size and pack."""
    names = [name for name in _steps(config) if not re.match("Load|Pack|Resize$|Pad$", name)]
    names += ["mosaic"] if mosaic_share(config) else []
    hint = " (--no-flip turns flips off)" if flips(config) else ""
    return f"Augmentation: {', '.join(dict.fromkeys(names)) or 'none'}{hint}."


def _steps(config: Any) -> list[str]:
    pipelines = (dataset.get("pipeline", ()) for dataset in reversed(datasets(config, "train")))
    return [str(step["type"]).rpartition(".")[2] for pipeline in pipelines for step in pipeline]


def flips(config: Any) -> bool:
    """Whether training flips images horizontally. `config` may be a plain dict."""
    if config.get("flip") is False:
        return False
    if not config.get("train_dataloader"):  # nothing is known of its training
        return True
    return any(
        is_type(step, "HorizontalFlip")
        or (is_type(step, "RandomFlip") and step.get("prob") and _is_horizontal(step))
        for step in steps(pipelines(config, "train"))
    )


def _is_horizontal(flip: Any) -> bool:
    return "horizontal" in flip.get("direction", "horizontal")  # one name, or a list of them


def choose_flips(config: Any, classes: Sequence[str]) -> str:
    """Keep or remove the flips, store the choice as `flip`, and explain an automatic choice.

    If `flip` is not set, flips are removed when two class names differ only by left and right.
    """
    wanted, pair, notice = config.pop("flip", None), mirrored_pair(classes), ""
    if wanted is None and pair and flips(config):
        wanted = False
        notice = (
            f"Flips are off, because a flipped {pair[0]!r} would look like {pair[1]!r}. "
            "To turn them on, add --flip."
        )
    if wanted is False:
        for pipeline in pipelines(config, "train"):
            pipeline[:] = _without_flips(pipeline)
    config["flip"] = flips(config)
    return notice


def _without_flips(pipeline: Any) -> list[Any]:
    kept: list[Any] = []
    for step in pipeline if isinstance(pipeline, list | tuple) else [pipeline]:
        if isinstance(step, list | tuple):
            kept.append(_without_flips(step))
        elif "transforms" in step:
            kept.append(dict(step, transforms=_without_flips(step["transforms"])))
        elif not any(is_type(step, name) for name in _FLIPS):
            kept.append(step)
    return kept


def mirrored_pair(classes: Sequence[str]) -> tuple[str, str] | None:
    """Two names that differ only by left and right, such as 'turnLeft' and 'turnRight'."""
    spelt = {_words(name): name for name in classes}
    for words, name in spelt.items():
        twin = tuple(_SIDES.get(word, word) for word in words)
        if twin != words and twin in spelt:
            return name, spelt[twin]
    return None


def _words(name: str) -> tuple[str, ...]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    return tuple(re.findall(r"[^\W_]+", re.sub("(left|right|左|右)", r" \1 ", spaced)))
