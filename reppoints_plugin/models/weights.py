"""Pretrained weights from Hugging Face, as `checkpoint='hf://OWNER/NAME'` in an `init_cfg`."""

from collections.abc import Iterator
from contextlib import contextmanager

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
