"""Reads a config's input size from its pipelines, and sets it in all of them."""

import copy
from collections.abc import Sequence
from typing import Any

from ..errors import UserError
from ..settings import MIN_SIDE, Size, as_size
from .parts import is_type, pipelines, steps

# The arguments of mmdet's transforms that resize, and of those that count pixels of the result.
_RESIZING = ("scale", "scales", "img_scale")
_FOLLOWING = ("size", "crop_size", "border")


def input_size(config: Any, role: str = "test") -> Size | None:
    """The size that the 'test' or the 'val' pipeline resizes to. None if it has no such step."""
    for step in steps(pipelines(config, role)):
        if size := _fixed_size(step):
            return size
    return None


def validated_size(config: Any) -> Size | None:
    """The input size in validation. `config` may be a plain dict."""
    return input_size(config, "val") or input_size(config)


def set_size(config: Any, size: int | Sequence[int]) -> None:
    """Make every loader resize to `size`. Ranges, crops and padding are scaled in proportion."""
    new, validated = as_size(size), validated_size(config)
    if validated is None:
        raise UserError(
            f"{config.filename or 'The config'}: the size cannot be set, because test_pipeline has "
            "no Resize step with a scale. Add one."
        )
    old_sizes = dict(train=validated, val=validated, test=input_size(config) or validated)
    for role, old in old_sizes.items():
        if config.get(loader := f"{role}_dataloader"):  # two loaders may be one object
            config[loader] = copy.deepcopy(config[loader])
        for pipeline in pipelines(config, role):
            _resize(pipeline, old, new)
    if config.get("tta_scales"):
        config["tta_scales"] = _in_proportion(config["tta_scales"], old_sizes["test"], new)


def _fixed_size(step: Any) -> Size | None:
    if not ((is_type(step, "Resize") or is_type(step, "FixScaleResize")) and step.get("scale")):
        return None
    sides = [step["scale"]] if isinstance(step["scale"], int) else step["scale"]
    return max(sides), min(sides)


def _resize(pipeline: list[Any], old: Size, new: Size) -> None:
    sized: list[tuple[Any, str]] = []
    for step in steps(pipeline):
        # Before the first resize, pixels are those of the original image.
        keys = _RESIZING + _FOLLOWING if sized else _RESIZING
        sized += [(step, key) for key in keys if _is_pixels(step.get(key))]
    for step, key in sized:
        own = _fixed_size(step) if len(sized) == 1 else None  # a single Resize gets the exact size
        step[key] = _in_proportion(step[key], own or old, new)


def _is_pixels(value: Any) -> bool:
    """Whether this is a length, or lists of them. Fractions and small numbers are ratios."""
    if isinstance(value, list | tuple):
        return bool(value) and all(map(_is_pixels, value))
    return isinstance(value, int) and abs(value) >= MIN_SIDE // 2


def _in_proportion(value: Any, old: Size, new: Size) -> Any:
    """Scale a side, a pair of sides in either order, or a list of pairs."""
    first, second = (value, value) if isinstance(value, int) else (value[0], value[-1])
    if not isinstance(first, int):
        return [_in_proportion(pair, old, new) for pair in value]
    long, short = new[0] / old[0], new[1] / old[1]
    if abs(first) >= abs(second):
        return round(first * long), round(second * short)
    return round(first * short), round(second * long)
