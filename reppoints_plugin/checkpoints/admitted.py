"""Checks that a checkpoint's config names only the types that `admitted.yaml` allows.

mmengine treats a config as code. It imports any `type` that it does not know, and some registered
classes run files or download them. So a type is allowed only under the key that lists it.
"""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import yaml
from mmdet.models import losses

from ..config.parts import is_from_timm
from ..head.assigners import ASSIGNERS
from ..models.timm_backbone import RESNET_KEYS

_LISTS = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_bytes())
_LISTS["scoring"]["loss"] += [name for name in losses.__all__ if name.endswith("Loss")]
_LISTS["scoring"]["assigner"] = list(ASSIGNERS)
# Keys that hold the same kind of part as another key.
_SAME_KIND = dict.fromkeys(("switch_pipeline", "transforms", "resize_type"), "pipeline")
_SAME_KIND["initial_assigner"] = "assigner"
# Any other timm option may hold only numbers, so that it cannot name a file or an address.
_TIMM_TEXT = {"type", "model_name", "act_layer", "norm_layer", "global_pool", "pad_type"}


def _is_listed(name: Any, place: str, resuming: bool) -> bool:
    key = "loss" if "loss_" in place else _SAME_KIND.get(place, place)
    names = _LISTS["scoring"].get(key, []) + (_LISTS["resuming"].get(key, []) if resuming else [])
    return str(name) in names + [f"mmdet.{own}" for own in names if own[0].isupper()]


def is_recipe_hook(hook: Any) -> bool:
    """Whether a custom hook is one of those that change what is learned."""
    return _is_listed(hook.get("type"), "custom_hooks", resuming=True)


def unadmitted(value: Any, place: str, trusted: Sequence[Any] | None = None) -> Iterator[Any]:
    """Yield each name that is not allowed in `value`, a config's entry under the key `place`.

    Args:
        trusted: When resuming, the entries of the config that the user named. These are allowed,
            and so are the types that training needs.
    """
    is_listed = partial(_is_listed, place=place, resuming=trusted is not None)
    if place in ("resize_type", "ema_type", "constructor") and not is_listed(value):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from unadmitted(item, place, trusted)
    elif isinstance(value, dict) and value not in (trusted or ()):
        if "type" in value and not is_listed(value["type"]):
            yield value["type"]
        if is_from_timm(value):
            yield from _unadmitted_for_timm(value)
        for key, item in value.items():
            yield from unadmitted(item, str(key), trusted)


def _unadmitted_for_timm(backbone: dict[str, Any]) -> Iterator[Any]:
    # With a prefix such as `hf-hub:` or `local-dir:`, timm reads the architecture from there.
    if not re.fullmatch(r"[\w.-]+", str(backbone.get("model_name"))):
        yield backbone.get("model_name")
    for key, value in backbone.items():
        if key not in {*_TIMM_TEXT, *RESNET_KEYS} and not _is_numbers(value):
            yield key


def _is_numbers(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_numbers, value))
    return value is None or isinstance(value, int | float)
