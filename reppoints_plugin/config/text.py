"""A config as Python source, which reads back as the same config."""

from collections.abc import Mapping
from typing import Any

from mmengine.config import Config

from ..urls import without_secrets


def config_text(settings: Mapping[str, Any]) -> str:
    """Write `settings` out. A class name or a path stays text, whatever it holds."""
    text = without_secrets(Config(dict(settings), format_python_code=False).pretty_text)
    # mmengine expands {{...}} anywhere in a file before parsing it. Here only strings have "{{".
    return text.replace("{{", r"\x7b\x7b") + "\n"
