"""A config as plain data, and as Python source that reads back as the same config."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from mmengine.config import Config

from ..urls import without_secrets


def to_plain(value: Any) -> Any:
    """Turn a config's values into dicts, lists, tuples, strings and numbers."""
    if isinstance(value, dict):
        return {to_plain(key): to_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(to_plain, value))
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, str):
        return without_secrets(value)
    if value is None or isinstance(value, int | float):
        return value
    return getattr(value, "__name__", str(value))  # a class, or a path


def config_text(settings: Mapping[str, Any]) -> str:
    """Write `settings` as Python source. Class names and paths are always kept as plain text."""
    text = without_secrets(Config(dict(settings), format_python_code=False).pretty_text)
    # mmengine expands {{...}} anywhere in a file before parsing it. Here only strings have "{{".
    return text.replace("{{", r"\x7b\x7b") + "\n"
