"""Reading an ONNX file, and checking that it has what `Detector` needs."""

import json
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError, Message
from onnx import numpy_helper

from ...errors import UserError
from ...settings import Settings, require_known_format

OUTPUTS = ["boxes", "scores", "labels", "points"]
THRESHOLD_KEY = "best_score_thr"  # the metadata's name for `Settings.score_thr`
_KEYS = {*vars(Settings()), THRESHOLD_KEY, "format_version", "trained_on", "resize"}


def read_onnx(path: Path, content: bytes | None = None) -> tuple[onnx.ModelProto, dict[str, Any]]:
    """Give the model and its metadata. `content` is for a file that is not written yet."""
    try:
        model = onnx.load_from_string(content or path.read_bytes())
        # Other tools may have added entries of their own, which need not be JSON.
        stored = {e.key: json.loads(e.value) for e in model.metadata_props if e.key in _KEYS}
    except OSError as error:
        raise UserError(f"{path} cannot be read ({error.strerror}). Check the path.") from error
    except (DecodeError, ValueError) as error:
        raise UserError(
            f"{path} is not an ONNX file, or is damaged. Copy or export it again."
        ) from error
    if not _is_self_contained(model):
        raise UserError(
            f"{path} has weights in other files, or operators that are not standard ONNX. "
            "Save it as one file with standard operators, or export the checkpoint again."
        )
    require_known_format(path, stored.setdefault("format_version", 1))
    _require_parts(path, model.graph, stored)
    if stored["format_version"] == 1:
        _name_nms_limits(model.graph)
    return model, stored | dict(score_thr=stored.get(THRESHOLD_KEY))


def output_names(oriented: bool) -> list[str]:
    """The outputs that every file of this kind has."""
    return [*OUTPUTS, "corners"] if oriented else OUTPUTS


def image_axes(graph: onnx.GraphProto) -> Any:
    """The height, width and channel axes of the input."""
    return next(value for value in graph.input if value.name == "image").type.tensor_type.shape.dim


def fixed_shape(graph: onnx.GraphProto) -> tuple[int, int] | None:
    """The width and height of the images that the graph takes. None if it takes any size."""
    height, width, _ = (axis.dim_value for axis in image_axes(graph))
    return (width, height) if min(width, height) > 0 else None


def _require_parts(path: Path, graph: onnx.GraphProto, stored: dict[str, Any]) -> None:
    inputs = {value.name: value.type.tensor_type for value in graph.input}
    image, outputs = inputs.get("image"), {value.name for value in graph.output}
    missing = []
    if image is None or image.elem_type != onnx.TensorProto.UINT8 or len(image.shape.dim) != 3:
        missing.append("the input `image`, as (height, width, 3) of type uint8")
    wanted = output_names(bool(stored.get("oriented")))
    missing += [f"the output `{name}`" for name in wanted if name not in outputs]
    if "classes" not in stored:
        missing.append("the metadata entry `classes`")
    if missing:
        raise UserError(
            f"{path} is missing {'; '.join(missing)}. A file from `reppoints export` has them. "
            "If you converted that file, keep its input, its outputs and all of its metadata."
        )


def _name_nms_limits(graph: onnx.GraphProto) -> None:
    """In a file of format 1, two limits of NMS are constants with no name. Give them names."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    constants |= {n.output[0]: n.attribute[0].t for n in graph.node if n.op_type == "Constant"}
    for nms in (node for node in graph.node if node.op_type == "NonMaxSuppression"):
        for place, name in ((2, "max_per_img"), (3, "iou")):
            if name not in constants and nms.input[place] in constants:
                value = numpy_helper.to_array(constants[nms.input[place]])
                graph.initializer.append(numpy_helper.from_array(value, name))
                nms.input[place] = name


def _is_self_contained(part: Any) -> bool:
    """Whether nothing in a model, at any depth, can make the runtime open another file."""
    if part.DESCRIPTOR.name == "TensorProto":
        return part.data_location == part.DEFAULT and not part.external_data
    if part.DESCRIPTOR.name == "NodeProto" and part.domain not in ("", "ai.onnx"):
        return False
    return all(
        _is_self_contained(child)
        for field, value in part.ListFields()
        if field.message_type
        for child in ([value] if isinstance(value, Message) else value)
    )
