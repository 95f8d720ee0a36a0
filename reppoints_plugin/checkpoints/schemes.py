"""Importing this makes mmengine use our reader, for `init_cfg`, `init_detector` and its runner.

mmengine's loaders unpickle a download in full, and fail on the local files that mmengine writes.
"""

from typing import Any

from mmengine.logging import print_log
from mmengine.runner import CheckpointLoader
from mmengine.runner import checkpoint as mmengine_checkpoint

from ..urls import without_secrets
from .reader import Inert, read_file
from .sources import locate


def load_from_reppoints_plugin(filename: str, map_location: Any = None) -> Any:
    """Read a path or an address, always on to the CPU. mmengine logs this function's name."""
    content = read_file(locate(filename))
    if isinstance(content, dict):
        _drop_placeholders(content.get("message_hub"))  # A resumed runner would try to use them.
        if filename.startswith("hf://"):
            # A detector has no use for the ImageNet classifier, and mmengine would warn about it.
            return {key: value for key, value in content.items() if not key.startswith("fc.")}
    return content


def _drop_placeholders(logs: Any) -> None:
    for key, value in list(logs.items()) if isinstance(logs, dict) else []:
        if isinstance(value, Inert):
            del logs[key]
        _drop_placeholders(value)


def _print_without_secrets(message: Any, *args: Any, **kwargs: Any) -> None:
    print_log(without_secrets(str(message)), *args, **kwargs)


# For an `init_cfg` with a prefix, mmengine prints the URL straight to the screen.
vars(mmengine_checkpoint)["print_log"] = _print_without_secrets
CheckpointLoader.register_scheme(
    ["", "http://", "https://", "hf://"], load_from_reppoints_plugin, force=True
)
# torchvision://, open-mmlab:// and mmcls:// look up a URL, and call this function by its name.
mmengine_checkpoint.load_from_http = load_from_reppoints_plugin  # type: ignore[assignment]
