"""Export to ONNX, written only once ONNX Runtime agrees with PyTorch."""

import io
import json
import warnings
from dataclasses import asdict
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from PIL import Image

from ...config.parts import is_type
from ...config.pipelines import prediction_steps
from ...errors import UserError, first_line
from ...files import atomic_write
from ...head.head import RepPointsHead
from ...settings import FORMAT_VERSION
from ..backend import Limits
from ..detector import Detector
from .graph import WholeDetector
from .runtime import OUTPUTS, THRESHOLD_KEY, TRACE, OnnxBackend

_OPSET = 17
_CHECKED = 20  # the best detections of each test picture
_NO_LIMIT = 2**31 - 1


def export_onnx(detector: Detector, path: Path) -> int:
    """Write a checkpoint's model to `path`, and give how many detections were compared."""
    whole, limits = WholeDetector(detector.model, *_resize_settings(detector)), detector.limits
    counts = (count if count and count > 0 else _NO_LIMIT for count in limits[2:])
    constants = [
        torch.tensor([value])
        for value in (float(limits.score_thr), float(limits.iou or 0), *counts)
    ]
    model = _traced(whole.eval(), constants, path)
    # `OnnxBackend` finds the limits and the trace by their names. Other programs need neither.
    del model.graph.input[1:], model.graph.output[len(OUTPUTS) : len(OUTPUTS + TRACE)]
    for name, value in zip(Limits._fields, constants, strict=True):
        model.graph.initializer.append(numpy_helper.from_array(value.numpy(), name))
    metadata = asdict(detector.settings)
    metadata[THRESHOLD_KEY] = metadata.pop("score_thr")
    metadata |= dict(max_per_img=limits.max_per_img, trained_on=detector.backend.trained_on)
    metadata["format_version"] = FORMAT_VERSION
    texts = {key: json.dumps(value, ensure_ascii=False) for key, value in metadata.items()}
    onnx.helper.set_model_props(model, texts)
    if foreign := sorted({node.op_type for node in model.graph.node if node.domain}):
        raise UserError(f"{path}: not written, because {foreign} are not standard ONNX.")
    content = model.SerializeToString()
    compared = _compare(OnnxBackend(path, "cpu", content), detector, path)
    with atomic_write(path, "export") as file:
        file.write(content)
    return compared


def _traced(whole: WholeDetector, limits: list[torch.Tensor], path: Path) -> onnx.ModelProto:
    # The exporter switches its log on as it starts, and on a failure it prints the whole graph.
    whole.register_forward_pre_hook(lambda *_: torch._C._jit_set_onnx_log_enabled(False))
    buffer = io.BytesIO()
    outputs = OUTPUTS + TRACE + (["corners"] if whole.detector.bbox_head.converter.oriented else [])
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the tracer's doubts are settled by `_compare`
        try:
            torch.onnx.export(
                whole,
                (torch.from_numpy(_picture(500, 380)), *limits),
                buffer,  # type: ignore[arg-type]
                input_names=["image", *Limits._fields],
                output_names=outputs,
                dynamic_axes={"image": {0: "height", 1: "width"}}
                | {name: {0: "detections"} for name in outputs},
                opset_version=_OPSET,
                dynamo=False,  # torch.export cannot resize to a size that it computes
            )
        except Exception as error:  # a backbone's own code runs here, on sizes that are tensors
            raise UserError(
                f"{path}: not written, because a layer of this model has no ONNX form: "
                f"{first_line(error)}"
            ) from error
    return onnx.load_from_string(buffer.getvalue())


def _resize_settings(detector: Detector) -> tuple[tuple[int, ...], bool]:
    """The test scale and `keep_ratio`, after refusing what the graph could not reproduce."""
    head = getattr(detector.model, "bbox_head", None)
    if not isinstance(head, RepPointsHead) or getattr(detector.model, "roi_head", None):
        raise UserError(
            "Only one-stage models with reppoints_plugin.RepPointsHead can be exported."
        )
    if (head.test_cfg.nms or {}).get("type") != "nms":
        raise UserError("ONNX has plain NMS only. Export with a --config whose nms type is 'nms'.")
    _, *steps, _ = prediction_steps(detector.backend.config)
    if len(steps) != 1 or not is_type(steps[0], "Resize") or not steps[0].get("scale"):
        names = [step["type"] for step in steps]
        raise UserError(f"Export needs one Resize as the test pipeline, but it has {names}.")
    scale = steps[0]["scale"]
    return ((scale, scale) if isinstance(scale, int) else scale), steps[0].get("keep_ratio", False)


def _picture(width: int, height: int) -> np.ndarray:
    """Smooth random blobs of colour."""
    blobs = np.random.default_rng(width).integers(0, 256, (9, 11, 3), dtype=np.uint8)
    return np.array(Image.fromarray(blobs).resize((width, height), Image.Resampling.BICUBIC))


def _compare(exported: OnnxBackend, original: Detector, path: Path) -> int:
    """Check sizes other than the traced one. With no threshold, any picture has detections."""
    detectors = [
        Detector(backend, 0, tile=0, iou=original.limits.iou, max_det=original.max_det)
        for backend in (exported, original.backend)
    ]
    compared = 0
    for width, height in ((640, 480), (300, 450), (900, 200)):
        found, expected = (detector(_picture(width, height)) for detector in detectors)
        # The two resize functions differ by a grey level, which can tip a close NMS decision.
        pixel = max(width, height) / 200
        same = np.abs(expected.scores[:_CHECKED, None] - found.scores) < 0.02
        same &= expected.labels[:_CHECKED, None] == found.labels
        same &= np.abs(expected.boxes[:_CHECKED, None] - found.boxes).max(axis=2) < pixel
        same &= np.abs(expected.points[:_CHECKED, None] - found.points).max(axis=(2, 3)) < pixel
        matched = same.any(axis=1)
        if matched.sum() < 0.8 * len(matched):
            raise UserError(
                f"{path}: not written, because ONNX Runtime repeats only {matched.sum()} of "
                f"PyTorch's {len(matched)} best detections on a {width}x{height} image. Some layer "
                "of this model does not export correctly."
            )
        compared += int(matched.sum())
    return compared
