"""Running an exported file with ONNX Runtime, and without torch.

Other programs see one input and a few outputs. Inside the graph, some more values have names: the
limits, the image's shape, and the values for `--trace`. This module sets or reads those. It does
without any of them that an older release did not write, or that a conversion tool has removed.
"""

import os
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from ...errors import UserError, first_line
from ...settings import Settings
from ..backend import Limits
from ..merge import Found, select
from .reading import fixed_shape, image_axes, output_names, read_onnx
from .resizing import Resizing

TRACE = ["initial_points", "cells"]
IMAGE_SHAPE = "image_shape"  # the graph scales its results to an image of this shape


class OnnxBackend:
    """The `Backend` of the file at `path`, or of `content` if that is not written there yet.

    With `resize=False`, the graph resizes the images itself, as it does in other programs.
    """

    batch_size = 1  # the graph takes one image
    config = None
    _started_with: Limits
    _on_one_core: Any  # a second session, which is started when a batch first needs it

    def __init__(
        self,
        path: Path,
        device: str | None = None,
        content: bytes | None = None,
        resize: bool = True,
    ) -> None:
        self.path, (self._file, stored) = path, read_onnx(path, content)
        self.settings, self.trained_on = Settings.read(path, stored), stored.get("trained_on")
        graph = self._file.graph
        produced = {name for node in graph.node for name in node.output}
        self.traces = set(TRACE) <= produced
        self._outputs = output_names(self.settings.oriented) + TRACE * self.traces
        del graph.output[:]
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in self._outputs)

        self._constants = {t.name: t for t in graph.initializer if t.name in Limits._fields}
        arrays = {name: numpy_helper.to_array(t) for name, t in self._constants.items()}
        values: dict[str, Any] = dict.fromkeys(Limits._fields) | dict(score_thr=0)
        self.limits = Limits(**values | {name: round(a.item(), 6) for name, a in arrays.items()})
        self._threshold = arrays.get("score_thr")
        if self._threshold is not None:  # it may change with every call, so it becomes an input
            tensor = self._constants.pop("score_thr")
            _add_input(graph, tensor.name, tensor.data_type, tensor.dims)
            graph.initializer.remove(tensor)

        self.shape, self._resizing = fixed_shape(graph), None
        if resize and IMAGE_SHAPE in produced and "resize" in stored:
            self._resizing = Resizing(**stored["resize"])
            graph.node.remove(next(node for node in graph.node if IMAGE_SHAPE in node.output))
            _add_input(graph, IMAGE_SHAPE, onnx.TensorProto.INT64, [3])
            if self.shape:  # `prepare` resizes the image, so the graph gets it at that size
                height, width, _ = image_axes(graph)
                width.dim_value, height.dim_value = self._resizing.size_of(*self.shape)
                del graph.value_info[:]  # they describe the image at its old size
        self.device = device
        self._start(self.limits)

    def refuse(self, size: int | Sequence[int] | None, **options: object) -> None:
        """Refuse the options of `Detector.load` that an exported file cannot follow."""
        sides = {*size} if isinstance(size, Sequence) else {size}
        if size is not None and sides != {*(self.settings.size or ())}:
            raise UserError(
                f"{self.path}: the input size of an ONNX file is fixed during export. Remove "
                "--size, or export the checkpoint again with that --size."
            )
        if given := [f"--{name}".replace("_", "-") for name, value in options.items() if value]:
            raise UserError(
                f"{self.path}: an ONNX file takes no {' or '.join(given)}. Remove that option, or "
                "use the checkpoint."
            )

    def prepare(self, image: np.ndarray) -> tuple[dict[str, np.ndarray], tuple[int, ...]]:
        """Give the graph's inputs for an image, and the image's width and height."""
        size = image.shape[1::-1]
        if self._resizing:
            pixels, shape = self._resizing.fit(image, self.shape)
            return {"image": pixels, IMAGE_SHAPE: np.array(shape, np.int64)}, size
        if self.shape and self.shape != size:
            raise UserError(
                f"{self.path} takes only images of {self.shape[0]}x{self.shape[1]} pixels, but "
                f"this one has {size[0]}x{size[1]}. Resize it, or export the checkpoint again."
            )
        return {"image": np.ascontiguousarray(image)}, size

    def detect(self, inputs: Sequence[Any], limits: Limits) -> list[Found]:
        """Run the graph on each image. A batch with an image for every core runs in parallel."""
        if limits[1:] != self._started_with[1:]:
            self._start(limits)
        cores = _thread_limit() or os.cpu_count() or 1
        if self.device != "cpu" or not 1 < cores <= len(inputs):
            return [self._run(self.model, limits.score_thr, each) for each in inputs]
        # This is faster than sharing each image between the cores, since many nodes use only one.
        self._on_one_core = self._on_one_core or self._session(threads=1)[0]
        with ThreadPoolExecutor(cores) as pool:
            return list(pool.map(partial(self._run, self._on_one_core, limits.score_thr), inputs))

    def _start(self, limits: Limits) -> None:
        """Start a session. The limits are constants in it, so what follows from them is folded."""
        for name, tensor in self._constants.items():
            array = np.full_like(numpy_helper.to_array(tensor), getattr(limits, name))
            tensor.CopyFrom(numpy_helper.from_array(array, name))
        self.model, self.device = self._session(_thread_limit())
        self._on_one_core = None
        self._started_with = limits

    def _session(self, threads: int) -> tuple[Any, str]:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        return start_session(self._file.SerializeToString(), self.path, self.device, options)

    def _run(self, session: Any, score_thr: float, prepared: Any) -> Found:
        feed, size = prepared
        if self._threshold is not None:
            feed = dict(feed, score_thr=np.full_like(self._threshold, score_thr))
        try:
            arrays = session.run(self._outputs, feed)
        except Exception as error:  # ONNX Runtime's errors have no common base class
            height, width, _ = feed["image"].shape
            raise UserError(
                f"{self.path}: the graph fails on a {width}x{height} image. If its backbone has a "
                f"fixed input size, export it with --shape. ({first_line(error)})"
            ) from error
        found = {
            name: array.astype(np.int64 if name == "labels" else np.float32, copy=False)
            for name, array in zip(self._outputs, arrays, strict=True)
        }
        return _without_padding(found, size) if self.shape else found


def _thread_limit() -> int:
    """`OMP_NUM_THREADS`, which a checkpoint follows too, or 0 for no limit."""
    threads = os.environ.get("OMP_NUM_THREADS", "")
    return int(threads) if threads.isdecimal() else 0


def _without_padding(found: Found, size: tuple[int, int]) -> Found:
    """Clip the boxes to an image of `size`. Drop those that lie wholly in the padding beside it."""
    found["boxes"] = np.minimum(found["boxes"], size * 2, dtype=np.float32)
    return select(found, np.flatnonzero((found["boxes"][:, :2] < size).all(axis=1)))


def _add_input(graph: onnx.GraphProto, name: str, data_type: int, shape: Sequence[int]) -> None:
    if name not in {value.name for value in graph.input}:
        graph.input.append(helper.make_tensor_value_info(name, data_type, shape))


def start_session(content: bytes, path: Path, device: str | None, options: Any) -> tuple[Any, str]:
    """Start the runtime, and name the device that it is on."""
    cuda, cpu = "CUDAExecutionProvider", "CPUExecutionProvider"
    providers: list[Any] = [cpu]
    gpu = re.fullmatch(r"cuda(?::(\d+))?", str(device or "cuda"))
    if gpu and cuda in onnxruntime.get_available_providers():
        onnxruntime.preload_dlls()  # finds the CUDA libraries that pip installed
        providers.insert(0, (cuda, dict(device_id=gpu[1] or "0")))
    options.log_severity_level = 4  # every error is also raised
    try:
        session = onnxruntime.InferenceSession(content, options, providers)
    except Exception as error:  # as above
        raise UserError(
            f"{path}: ONNX Runtime cannot load it ({first_line(error)}). Export it again."
        ) from error
    used = str(device or "cuda") if cuda in session.get_providers() else "cpu"
    if device and str(device) != used:
        raise UserError(
            f"ONNX Runtime cannot use the device {device!r} here. Use 'cpu'. For CUDA, install the "
            "package onnxruntime-gpu in place of onnxruntime."
        )
    return session, used
