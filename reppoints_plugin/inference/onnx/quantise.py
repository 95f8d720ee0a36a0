"""Static quantisation to int8, in the QDQ form that ONNX Runtime and OpenVINO both run."""

from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import onnx
from onnxruntime import quantization

from .reading import fixed_shape

# Quantising these makes the whole backbone run on integers. In the head, only the convolutions are
# quantised: the same operators compute positions there, and 8 bits are too few for those.
_BETWEEN_CONVOLUTIONS = ("Relu", "Clip", "Add", "MaxPool", "AveragePool")


class _Images(quantization.CalibrationDataReader):
    def __init__(self, images: Iterable[np.ndarray], shape: tuple[int, int] | None) -> None:
        self._feeds = ({"image": cv2.resize(image, shape) if shape else image} for image in images)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


def quantise(content: bytes, images: Iterable[np.ndarray]) -> bytes:
    """Quantise an exported file. The `images` show what range of values each layer has."""
    model = onnx.load_from_string(content)
    chosen = [
        node.name
        for node in model.graph.node
        if node.op_type == "Conv"
        or (node.op_type in _BETWEEN_CONVOLUTIONS and node.name.startswith("/backbone/"))
    ]
    with TemporaryDirectory() as folder:
        source, target = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        source.write_bytes(content)
        quantization.quantize_static(
            source,
            target,
            _Images(images, fixed_shape(model.graph)),
            op_types_to_quantize=["Conv", *_BETWEEN_CONVOLUTIONS],
            nodes_to_quantize=chosen,
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
        )
        return target.read_bytes()
