"""Exporting to ONNX, and running what was exported."""

from importlib.util import find_spec
from pathlib import Path

from ...errors import UserError


def is_onnx(path: str | Path) -> bool:
    """Whether a model's path names an ONNX file."""
    return Path(path).suffix.lower() == ".onnx"


def require_onnx() -> None:
    """Refuse to go on without the optional packages."""
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        raise UserError("ONNX files need two more packages. Run `pip install onnx onnxruntime`.")
