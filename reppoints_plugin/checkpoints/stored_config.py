"""The config inside a checkpoint.

To mmengine a config is code: it imports any dotted `type`. So a checkpoint stores plain data, and
reading it back admits only the parts that scoring needs, and only registered classes.
"""

from typing import Any

import numpy as np
from mmengine.config import Config
from mmengine.registry import Registry

from .. import registry
from ..config.loading import entries
from ..errors import UserError
from ..head.assigners import ASSIGNERS
from .files import Checkpoint

_NEEDED = ("model", "val_dataloader", "test_dataloader", "tta_scales")
_OTHER_TYPES = {"nms", "soft_nms", *ASSIGNERS}
# Entries that name code or another machine without a `type`.
_DROPPED = ("_scope_", "backend_args", "file_client_args", "collate_fn", "worker_init_fn")


def to_plain(value: Any) -> Any:
    """Turn a config's values into dicts, lists, tuples, strings and numbers."""
    if isinstance(value, dict):
        return {to_plain(key): to_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(to_plain, value))
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if value is None or isinstance(value, str | int | float):
        return value
    return getattr(value, "__name__", str(value))  # a class, or a path


def stored_config(checkpoint: Checkpoint) -> Config:
    """Give the model and the test data that `checkpoint` describes."""
    stored = checkpoint.config
    if stored is None:
        raise UserError(
            f"{checkpoint.path}: comes from elsewhere, so it has no config that is safe to read. "
            "Name the config too: `reppoints test CONFIG CHECKPOINT`, or --config."
        )
    parts = to_plain({key: stored[key] for key in _NEEDED if stored.get(key)})
    for entry in entries(parts):
        for key in _DROPPED:
            entry.pop(key, None)
        if "init_cfg" in entry:  # the checkpoint has every weight
            entry["init_cfg"] = None
        if "type" in entry and not _is_registered(entry["type"]):
            raise UserError(
                f"{checkpoint.path}: its config names {entry['type']!r}, which is not a class of "
                "mmdet or this package, and code is never loaded on a checkpoint's word. If the "
                "class is yours, name the config that imports it too (CONFIG, or --config)."
            )
    return Config(dict(parts, default_scope="mmdet"))


def _is_registered(name: Any) -> bool:
    if not isinstance(name, str):
        return False
    scope, _, bare = name.rpartition(".")
    if name in _OTHER_TYPES:
        return True
    kinds = ("model", "task util", "dataset", "data sampler", "transform")
    node: Registry | None
    for node in (child for child in registry.CHILDREN if child.name in kinds):
        node.import_from_location()
        while node is not None:
            found = node.module_dict.get(bare) if scope in ("", node.scope) else None
            # mmdet's tracking helpers evaluate their arguments as Python.
            if found is not None and ".tracking" not in found.__module__:
                return True
            node = node.parent
    return False
