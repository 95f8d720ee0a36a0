"""Running an exported file with ONNX Runtime, and without torch.

The file gives other programs one input and few outputs. Its limits are named constants, and the
values of `--trace` have names in the graph. In memory, these become more inputs and outputs.
"""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from google.protobuf.message import DecodeError, Message
from onnx import helper, numpy_helper

from ...errors import UserError, first_line
from ...settings import Settings, require_known_format
from ..backend import Limits
from ..merge import Found

OUTPUTS = ["boxes", "scores", "labels", "points"]
TRACE = ["initial_points", "cells"]
THRESHOLD_KEY = "best_score_thr"  # the metadata's name for `Settings.score_thr`


class OnnxBackend:
    """The `Backend` of the file at `path`, or of `content` if that is yet to be written there."""

    batch_size = 1  # the graph takes one image
    config = None

    def __init__(self, path: Path, device: str | None = None, content: bytes | None = None) -> None:
        self.path = path
        model = _read(path, content)
        graph = model.graph
        try:
            stored = _metadata(model)
            require_known_format(path, stored.setdefault("format_version", 1))
            if stored["format_version"] == 1:
                _migrate(graph)
            constants = {t.name: t for t in graph.initializer if t.name in Limits._fields}
            self._defaults = {name: numpy_helper.to_array(t) for name, t in constants.items()}
            values = {name: round(array.item(), 6) for name, array in self._defaults.items()}
            self.limits = Limits(nms_pre=values.pop("nms_pre", None), **values)
            stored |= dict(classes=stored["classes"], score_thr=stored.get(THRESHOLD_KEY))
        except UserError:
            raise
        except (LookupError, TypeError, ValueError) as error:
            raise UserError(
                f"{path}: is not a file that `reppoints export` wrote, or another tool has changed "
                "it since. Export the checkpoint again."
            ) from error
        self.settings, self.trained_on = Settings.read(path, stored), stored.get("trained_on")

        for name, tensor in constants.items():
            graph.input.append(helper.make_tensor_value_info(name, tensor.data_type, tensor.dims))
            graph.initializer.remove(tensor)
        self.traces = set(TRACE) <= {name for node in graph.node for name in node.output}
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in TRACE if self.traces)
        self._outputs = [output.name for output in graph.output]
        self.model, self.device = _session(model, path, device)

    def refuse(self, size: int | Sequence[int] | None, **options: object) -> None:
        """Refuse those options of `Detector.load` that the export has fixed."""
        sides = {*size} if isinstance(size, Sequence) else {size}
        if size is not None and sides != {*(self.settings.size or ())}:
            raise UserError(
                f"{self.path}: an ONNX file runs at the size that it was exported at. Leave the "
                "size out, or export the checkpoint again with that --size."
            )
        if given := [f"--{name}".replace("_", "-") for name, value in options.items() if value]:
            raise UserError(
                f"{self.path}: an ONNX file runs as it was exported, so it takes no "
                f"{' or '.join(given)}. Leave that out, or use the checkpoint."
            )

    def prepare(self, image: np.ndarray) -> np.ndarray:
        """Give the pixels as they are: the graph resizes them."""
        return np.ascontiguousarray(image)

    def detect(self, inputs: Sequence[np.ndarray], limits: Limits) -> list[Found]:
        """Run the graph on each image in turn."""
        feed = {name: np.full_like(a, getattr(limits, name)) for name, a in self._defaults.items()}
        results = []
        for image in inputs:
            try:
                arrays = self.model.run(self._outputs, dict(feed, image=image))
            except Exception as error:  # ONNX Runtime's errors share no base class
                raise UserError(
                    f"{self.path}: the graph fails on a {image.shape[1]}x{image.shape[0]} image. "
                    f"Its backbone may have a fixed input size. ({first_line(error)})"
                ) from error
            results.append(dict(zip(self._outputs, arrays, strict=True)))
        return results


def _metadata(model: onnx.ModelProto) -> dict[str, Any]:
    """Our entries, each of which is JSON. Other tools may have added plain text."""
    ours = {*vars(Settings()), THRESHOLD_KEY, "format_version", "trained_on"}
    return {
        entry.key: json.loads(entry.value) for entry in model.metadata_props if entry.key in ours
    }


def _migrate(graph: onnx.GraphProto) -> None:
    """Name the two limits that a file of format 1 gives its suppression as unnamed constants."""
    (suppression,) = (node for node in graph.node if node.op_type == "NonMaxSuppression")
    constants = {tensor.name: tensor for tensor in graph.initializer}
    constants |= {n.output[0]: n.attribute[0].t for n in graph.node if n.op_type == "Constant"}
    for place, name in ((2, "max_per_img"), (3, "iou")):
        if name not in constants:
            value = numpy_helper.to_array(constants[suppression.input[place]])
            graph.initializer.append(numpy_helper.from_array(value, name))
            suppression.input[place] = name


def _read(path: Path, content: bytes | None) -> onnx.ModelProto:
    try:
        model = onnx.load_from_string(content or path.read_bytes())
    except OSError as error:
        raise UserError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error
    except DecodeError as error:
        raise UserError(
            f"{path}: is not an ONNX file, or is cut short. Copy or export it again."
        ) from error
    if not _is_self_contained(model):
        raise UserError(
            f"{path}: has weights in other files, or operators that are not standard ONNX, and "
            "neither is loaded. Use the file as `reppoints export` wrote it."
        )
    return model


def _is_self_contained(part: Any) -> bool:
    """Whether nothing in a model, at any depth, can make the runtime open another file."""
    if part.DESCRIPTOR.name == "TensorProto":
        return part.data_location == part.DEFAULT and not part.external_data
    if part.DESCRIPTOR.name == "NodeProto" and part.domain:
        return False
    return all(
        _is_self_contained(child)
        for field, value in part.ListFields()
        if field.message_type
        for child in ([value] if isinstance(value, Message) else value)
    )


def _session(model: Any, path: Path, device: str | None) -> tuple[Any, str]:
    """Start the runtime, and name the device that it is on."""
    cuda, cpu = "CUDAExecutionProvider", "CPUExecutionProvider"
    providers: list[Any] = [cpu]
    gpu = re.fullmatch(r"cuda(?::(\d+))?", str(device or "cuda"))
    if gpu and cuda in onnxruntime.get_available_providers():
        onnxruntime.preload_dlls()  # finds the CUDA libraries that pip installed
        providers.insert(0, (cuda, dict(device_id=gpu[1] or "0")))
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # what goes wrong is raised too
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers)
    except Exception as error:  # as above
        raise UserError(
            f"{path}: ONNX Runtime cannot load it ({first_line(error)}). Export it again."
        ) from error
    used = str(device or "cuda") if cuda in session.get_providers() else "cpu"
    if device and str(device) != used:
        raise UserError(
            f"ONNX Runtime cannot use the device {device!r} here. Try 'cpu'; CUDA needs the "
            "package onnxruntime-gpu in place of onnxruntime."
        )
    return session, used
