"""The config of a checkpoint's run. mmengine and mmcv save it as text, which is never run."""

import ast
from pathlib import Path
from typing import Any

from ..config.loading import load_config
from .published import published_name

_MAX_LENGTH = 1_000_000


def run_config(path: Path, meta: dict[str, Any]) -> dict[str, Any]:
    """The config that trained the checkpoint at `path`, or {}. It is read, and never built."""
    if name := published_name(path):
        return load_config(name).to_dict()
    return meta.get("plain_config") or parse_config(meta.get("cfg") or meta.get("config"))


def parse_config(text: Any) -> dict[str, Any]:
    """Give the assignments of a config that holds only literals and `dict(...)`, or else {}."""
    if not isinstance(text, str) or len(text) > _MAX_LENGTH:
        return {}
    try:
        return {
            line.targets[0].id: _value(line.value)
            for line in ast.parse(text).body
            if isinstance(line, ast.Assign) and isinstance(line.targets[0], ast.Name)
        }
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return {}


def _value(node: ast.expr) -> Any:
    match node:
        case ast.Call(func=ast.Name(id="dict"), args=[]):
            return {keyword.arg: _value(keyword.value) for keyword in node.keywords}
        case ast.Call(func=ast.Name(id="dict"), args=[mapping]):  # for keys that are not names
            return _value(mapping)
        case ast.Dict(keys=keys, values=values):
            return {key and _value(key): _value(v) for key, v in zip(keys, values, strict=True)}
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_value(item) for item in items]
    return ast.literal_eval(node)
