"""Converting a model to ONNX, and checking that ONNX Runtime agrees with PyTorch."""

import io
import json
import warnings
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import helper, numpy_helper
from PIL import Image

from ...config.parts import is_type
from ...config.pipelines import prediction_steps
from ...errors import UserError, first_line
from ...head.head import RepPointsHead
from ...settings import FORMAT_VERSION
from ..backend import Limits
from ..detector import Detector
from .graph import WholeDetector
from .reading import OUTPUTS, THRESHOLD_KEY
from .resizing import Resizing
from .runtime import IMAGE_SHAPE, TRACE, OnnxBackend, start_session

_OPSET = 17
_CHECKED = 20  # the best detections of each test picture
_NO_LIMIT = 2**31 - 1
_TEST_SHAPES = ((640, 480), (300, 450), (900, 200))


def to_onnx(detector: Detector, path: Path, shape: tuple[int, int] | None = None) -> bytes:
    """Give the content for the file at `path`. With a `shape`, it takes only that image size."""
    resizing, limits = _resizing(detector), detector.limits
    counts = (count if count and count > 0 else _NO_LIMIT for count in limits[2:])
    constants = [
        torch.tensor([value])
        for value in (float(limits.score_thr), float(limits.iou or 0), *counts)
    ]
    whole = WholeDetector(detector.model, resizing, shape).eval()
    model = _folded(_traced(whole, constants, path), path)
    # Until here, these were inputs and outputs, so that their names survive. `OnnxBackend` finds
    # them by those names, and other programs need not know of them.
    graph = model.graph
    del graph.input[1:], graph.output[len(OUTPUTS) : len(OUTPUTS + TRACE)], graph.value_info[:]
    graph.node.insert(0, helper.make_node("Shape", ["image"], [IMAGE_SHAPE], IMAGE_SHAPE))
    for name, value in zip(Limits._fields, constants, strict=True):
        graph.initializer.append(numpy_helper.from_array(value.numpy(), name))

    metadata = asdict(detector.settings)
    metadata[THRESHOLD_KEY] = metadata.pop("score_thr")
    metadata |= dict(max_per_img=limits.max_per_img, trained_on=detector.backend.trained_on)
    metadata |= dict(resize=resizing._asdict(), format_version=FORMAT_VERSION)
    texts = {key: json.dumps(value, ensure_ascii=False) for key, value in metadata.items()}
    helper.set_model_props(model, texts)
    return model.SerializeToString()


def _traced(whole: WholeDetector, limits: list[torch.Tensor], path: Path) -> bytes:
    # The exporter switches its log on as it starts, and on a failure it prints the whole graph.
    whole.register_forward_pre_hook(lambda *_: torch._C._jit_set_onnx_log_enabled(False))
    buffer, image = io.BytesIO(), torch.from_numpy(_picture(*whole.shape or (500, 380)))
    outputs = OUTPUTS + TRACE + (["corners"] if whole.detector.bbox_head.converter.oriented else [])
    axes = {name: {0: "detections"} for name in outputs}
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # `compare` checks what the tracer warns about
        try:
            torch.onnx.export(
                whole,
                (image, torch.tensor(image.shape), *limits),
                buffer,  # type: ignore[arg-type]
                input_names=["image", IMAGE_SHAPE, *Limits._fields],
                output_names=outputs,
                dynamic_axes=axes if whole.shape else axes | {"image": {0: "height", 1: "width"}},
                opset_version=_OPSET,
                dynamo=False,  # torch.export cannot resize to a size that it computes
            )
        except Exception as error:  # a backbone's own code runs here, on sizes that are tensors
            raise UserError(
                f"{path}: not written, because a layer of this model has no ONNX form: "
                f"{first_line(error)}"
            ) from error
    nodes = onnx.load_from_string(buffer.getvalue()).graph.node
    if custom := sorted({node.op_type for node in nodes if node.domain}):
        raise UserError(f"{path}: not written, because {custom} are not standard ONNX operators.")
    return buffer.getvalue()


def _folded(content: bytes, path: Path) -> onnx.ModelProto:
    """Compute the graph's constants now, and remove the nodes that repeat others or do nothing."""
    options = onnxruntime.SessionOptions()
    # The higher levels would add operators that only ONNX Runtime has.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    with TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(Path(folder, "folded.onnx"))
        start_session(content, path, "cpu", options)
        model = onnx.load(options.optimized_model_filepath)
    del model.opset_import[:]  # the runtime lists all the operator sets that it knows
    model.opset_import.append(helper.make_opsetid("", _OPSET))
    return model


def _resizing(detector: Detector) -> Resizing:
    """How the model resizes images. A model that the graph could not reproduce is refused."""
    head = getattr(detector.model, "bbox_head", None)
    if not isinstance(head, RepPointsHead) or getattr(detector.model, "roi_head", None):
        raise UserError(
            "Only one-stage models with reppoints_plugin.RepPointsHead can be exported."
        )
    if (head.test_cfg.nms or {}).get("type") != "nms":
        raise UserError("ONNX has plain NMS only. Export with a --config whose NMS type is 'nms'.")
    _, *steps, _ = prediction_steps(detector.backend.config)
    if len(steps) != 1 or not is_type(steps[0], "Resize") or not steps[0].get("scale"):
        names = [step["type"] for step in steps]
        raise UserError(
            f"The test pipeline has {names}, but export needs only one Resize, with a scale."
        )
    scale = steps[0]["scale"]
    sides = (scale, scale) if isinstance(scale, int) else scale
    return Resizing(sides, steps[0].get("keep_ratio", False))


def _picture(width: int, height: int, seed: int = 3) -> np.ndarray:
    """Smooth random blobs of colour."""
    blobs = np.random.default_rng(seed).integers(0, 256, (9, 11, 3), dtype=np.uint8)
    return np.array(Image.fromarray(blobs).resize((width, height), Image.Resampling.BICUBIC))


def compare(content: bytes, original: Detector, path: Path) -> int:
    """Refuse a file that does not repeat the detections of PyTorch. Give how many it repeats."""
    # Other programs let the graph resize. It does not round the pixels as OpenCV does, which
    # changes more of the weak detections.
    _compare(OnnxBackend(path, "cpu", content, resize=False), original, path, fraction=0.5)
    return _compare(OnnxBackend(path, "cpu", content), original, path, fraction=0.8)


def _compare(exported: OnnxBackend, original: Detector, path: Path, fraction: float) -> int:
    # With no score threshold, every picture has detections.
    detectors = [
        Detector(backend, 0, tile=0, iou=original.limits.iou, max_det=original.max_det)
        for backend in (exported, original.backend)
    ]
    compared = 0
    for seed, (width, height) in enumerate(
        [exported.shape] * 3 if exported.shape else _TEST_SHAPES
    ):
        found, expected = (detector(_picture(width, height, seed)) for detector in detectors)
        # A small difference in rounding can change a close decision of NMS, so a few may differ.
        pixel = max(width, height) / 200
        same = np.abs(expected.scores[:_CHECKED, None] - found.scores) < 0.02
        same &= expected.labels[:_CHECKED, None] == found.labels
        same &= np.abs(expected.boxes[:_CHECKED, None] - found.boxes).max(axis=2) < pixel
        same &= np.abs(expected.points[:_CHECKED, None] - found.points).max(axis=(2, 3)) < pixel
        matched = same.any(axis=1)
        if matched.sum() < fraction * len(matched):
            raise UserError(
                f"{path}: not written, because the ONNX model finds only {matched.sum()} of "
                f"PyTorch's {len(matched)} best detections on a {width}x{height} image. Some layer "
                "of this model does not export correctly."
            )
        compared += int(matched.sum())
    return compared
