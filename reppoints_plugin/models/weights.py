"""Pretrained weights from Hugging Face, as `checkpoint='hf://OWNER/NAME'` in an `init_cfg`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from huggingface_hub import hf_hub_download
from mmengine.runner import CheckpointLoader
from safetensors.torch import load_file
from torch import Tensor

from ..errors import UserError


@contextmanager
def downloading(name: str, without: str) -> Iterator[None]:
    """Turn a failed download into advice. `without` is the option that skips the weights."""
    try:
        yield
    except Exception as error:  # the hub's client and its HTTP library share no base class
        raise UserError(
            f"{name}: the pretrained weights could not be downloaded from huggingface.co "
            f"({type(error).__name__}). Check the name and the connection. For an offline machine, "
            f"run `hf download {name}` elsewhere and copy ~/.cache/huggingface over. To train "
            f"from scratch, add `--cfg-options {without}`."
        ) from error


@CheckpointLoader.register_scheme(prefixes="hf://")
def load_from_hub(filename: str, map_location: Any = None) -> dict[str, Tensor]:
    """Download a model's `model.safetensors`, or take it from the cache."""
    name = filename.removeprefix("hf://")
    with downloading(name, "model.backbone.init_cfg=None"):
        path = hf_hub_download(name, "model.safetensors")
    # A detector has no use for the ImageNet classifier, and mmengine would warn about it.
    return {key: value for key, value in load_file(path).items() if not key.startswith("fc.")}
