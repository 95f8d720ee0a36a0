"""Running an exported file with ONNX Runtime, and without torch."""

import json
import re
import runpy
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from google.protobuf.message import DecodeError, Message

from ...errors import UserError
from ..merge import Found

OUTPUTS = ["boxes", "scores", "labels", "points"]
TRACE = ["initial_points", "cells"]  # values in the graph, which are not among its outputs


class OnnxBackend:
    """The `Backend` of the file at `path`, or of `content` if that is yet to be written there."""

    batch_size = 1  # the graph takes one image

    def __init__(self, path: Path, device: str | None = None, content: bytes | None = None) -> None:
        self.path = path
        model = _read(path, content)
        graph = model.graph
        try:
            stored = {entry.key: entry.value for entry in model.metadata_props}
            self.classes = tuple(map(str, json.loads(stored["classes"])))
            size, self.tile, score_thr = (
                json.loads(stored.get(key, "null")) for key in ("size", "tile", "best_score_thr")
            )
            self.max_detections = json.loads(stored.get("max_per_img", "null"))
            self.size = (int(size[0]), int(size[1])) if size else None
            self.score_thr = None if score_thr is None else float(score_thr)
            (floor,) = (tensor for tensor in graph.initializer if tensor.name == "score_thr")
            self.score_floor = round(np.frombuffer(floor.raw_data, "<f4").item(), 6)
        except (LookupError, TypeError, ValueError) as error:
            raise UserError(
                f"{path}: is not a file that `reppoints export` wrote, or another tool has changed "
                "it since. Export the checkpoint again."
            ) from error

        # In memory, the threshold becomes an input, and the trace an output.
        graph.initializer.remove(floor)
        one_float = dict(elem_type=floor.FLOAT, shape=dict(dim=[dict(dim_value=1)]))
        graph.input.add(name="score_thr", type=dict(tensor_type=one_float))
        self.traces = set(TRACE) <= {name for node in graph.node for name in node.output}
        self._outputs = OUTPUTS + (TRACE if self.traces else [])
        for name in self._outputs[len(OUTPUTS) :]:
            graph.output.add(name=name)
        self.model, self.device = _session(model, path, device)

    def refuse(self, size: int | Sequence[int] | None, **options: object) -> None:
        """Refuse those options of `Detector.load` that the export has fixed."""
        sides = {*size} if isinstance(size, Sequence) else {size}
        if size is not None and sides != {*(self.size or ())}:
            raise UserError(
                f"{self.path}: an ONNX file runs at the size that it was exported at. Leave the "
                "size out, or export the checkpoint again with that --size."
            )
        if given := [f"--{name}" for name, value in options.items() if value]:
            raise UserError(
                f"{self.path}: an ONNX file runs as it was exported, so it takes no "
                f"{' or '.join(given)}. Leave that out, or use the checkpoint."
            )

    def prepare(self, image: np.ndarray, name: str = "The image") -> np.ndarray:
        """Give the pixels as they are: the graph resizes them."""
        return np.ascontiguousarray(image)

    def detect(self, inputs: Sequence[np.ndarray], score_thr: float) -> list[Found]:
        """Run the graph on each image in turn."""
        results = []
        for image in inputs:
            feed = dict(image=image, score_thr=np.array([score_thr], np.float32))
            try:
                arrays = self.model.run(self._outputs, feed)
            except Exception as error:  # ONNX Runtime's errors share no base class
                raise UserError(
                    f"{self.path}: the graph fails on a {image.shape[1]}x{image.shape[0]} image. "
                    f"Its backbone may have a fixed input size. ({first_line(error)})"
                ) from error
            results.append(dict(zip(self._outputs, arrays, strict=True)))
        return results


def first_line(error: Exception) -> str:
    """The start of an error, whose text may hold a whole graph."""
    return str(error).strip().partition("\n")[0][:300] or type(error).__name__


@cache
def _model_proto() -> Any:
    """ONNX's schema alone. Importing its package would add half as much again to the start-up."""
    package: Any = find_spec("onnx")
    return runpy.run_path(str(Path(package.origin).with_name("onnx_ml_pb2.py")))["ModelProto"]


def _read(path: Path, content: bytes | None) -> Any:
    try:
        model = _model_proto().FromString(content or path.read_bytes())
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
