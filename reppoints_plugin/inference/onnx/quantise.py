"""Static quantisation to int8, in the QDQ form that ONNX Runtime and OpenVINO both run."""

from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import onnx
from onnxruntime import quantization

from .reading import fixed_shape

_ON_FEATURE_MAPS = ("Relu", "Clip", "Add", "MaxPool", "AveragePool", "Resize")


class _Images(quantization.CalibrationDataReader):
    def __init__(self, images: Iterable[np.ndarray], shape: tuple[int, int] | None) -> None:
        self._feeds = ({"image": cv2.resize(image, shape) if shape else image} for image in images)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


def quantise(content: bytes, images: Iterable[np.ndarray]) -> bytes:
    """Quantise an exported file. The `images` show what range of values each layer has."""
    graph = onnx.load_from_string(content).graph
    with TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        path.write_bytes(content)
        # The file is folded already. Folding it again would remove the names of its limits.
        quantization.quant_pre_process(path, path, skip_optimization=True, skip_symbolic_shape=True)
        quantization.quantize_static(
            path,
            path,
            _Images(images, fixed_shape(graph)),
            op_types_to_quantize=["Conv", *_ON_FEATURE_MAPS],
            nodes_to_quantize=_chosen_nodes(graph),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
        )
        return path.read_bytes()


def _chosen_nodes(graph: onnx.GraphProto) -> list[str]:
    """Name the convolutions, and the simple operators that get their results.

    The same operators also compute points and indices. Those stay as they are, since 8 bits are
    too few for them.
    """
    # OpenVINO computes a quantised convolution wrongly if a Shape node reads its result. That
    # happens in the neck and the head of a file for any image size, so those stay as they are too.
    measured: set[str] = set()
    for node in reversed(graph.node):
        if node.op_type == "Shape" or (
            node.op_type in _ON_FEATURE_MAPS and node.output[0] in measured
        ):
            measured.update(node.input)
    names: list[str] = []
    maps: set[str] = set()
    for node in (node for node in graph.node if node.output[0] not in measured):
        inputs = node.input if node.op_type == "Add" else node.input[:1]
        if node.op_type == "Conv" or (node.op_type in _ON_FEATURE_MAPS and maps >= set(inputs)):
            names.append(node.name)
            maps.update(node.output)
    return names
