"""Export to ONNX, written only once ONNX Runtime agrees with PyTorch."""

import io
import json
import warnings
from pathlib import Path

import numpy as np
import onnx
import torch
from PIL import Image

from ...checkpoints.loading import Loaded
from ...config.loading import inference_pipeline, is_type
from ...config.size import input_size
from ...errors import UserError
from ...files import atomic_write
from ...head.head import RepPointsHead
from ..detector import Detector
from ..torch_backend import TorchBackend
from .graph import WholeDetector
from .runtime import OUTPUTS, TRACE, OnnxBackend, first_line

_OPSET = 17
_CHECKED = 20  # the best detections of each test picture


def export_onnx(loaded: Loaded, path: Path) -> int:
    """Write the model to `path`, and give the number of detections that were compared."""
    model = _traced(WholeDetector(loaded.model, *_resize_settings(loaded)).eval(), path)
    # The trace stays in the graph, where `OnnxBackend` finds it. Other programs unpack four values.
    del model.graph.output[len(OUTPUTS) :]
    metadata = dict(
        classes=loaded.classes,
        size=input_size(loaded.config),
        tile=loaded.config.get("tile"),
        best_score_thr=loaded.score_thr,
        max_per_img=loaded.model.bbox_head.test_cfg.max_per_img,
    )
    texts = {key: json.dumps(value, ensure_ascii=False) for key, value in metadata.items()}
    onnx.helper.set_model_props(model, texts)
    if foreign := sorted({node.op_type for node in model.graph.node if node.domain}):
        raise UserError(f"{path}: not written, because {foreign} are not standard ONNX.")
    content = model.SerializeToString()
    compared = _compare(OnnxBackend(path, "cpu", content), TorchBackend(loaded), path)
    with atomic_write(path, "export") as file:
        file.write(content)
    return compared


def _traced(whole: WholeDetector, path: Path) -> onnx.ModelProto:
    # The exporter switches its log on as it starts, and on a failure it prints the whole graph.
    whole.register_forward_pre_hook(lambda *_: torch._C._jit_set_onnx_log_enabled(False))
    buffer = io.BytesIO()
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the tracer's doubts are settled by `_compare`
        try:
            torch.onnx.export(
                whole,
                (torch.from_numpy(_picture(500, 380)),),
                buffer,  # type: ignore[arg-type]
                input_names=["image"],
                output_names=OUTPUTS + TRACE,
                dynamic_axes={"image": {0: "height", 1: "width"}}
                | {name: {0: "detections"} for name in OUTPUTS + TRACE},
                opset_version=_OPSET,
                dynamo=False,  # torch.export cannot resize to a size that it computes
            )
        except Exception as error:  # a backbone's own code runs here, on sizes that are tensors
            raise UserError(
                f"{path}: not written, because a layer of this model has no ONNX form: "
                f"{first_line(error)}"
            ) from error
    return onnx.load_from_string(buffer.getvalue())


def _resize_settings(loaded: Loaded) -> tuple[tuple[int, ...], bool]:
    """The test scale and `keep_ratio`, after refusing what the graph could not reproduce."""
    head = loaded.model.bbox_head
    if not isinstance(head, RepPointsHead) or getattr(loaded.model, "roi_head", None):
        raise UserError(
            "Only one-stage models with reppoints_plugin.RepPointsHead can be exported."
        )
    if (head.test_cfg.nms or {}).get("type") != "nms":
        raise UserError("ONNX has plain NMS only. Export with a --config whose nms type is 'nms'.")
    plain = ("LoadImageFromFile", "LoadAnnotations", "PackDetInputs")
    steps = [s for s in inference_pipeline(loaded.config) if not any(is_type(s, n) for n in plain)]
    if len(steps) != 1 or not is_type(steps[0], "Resize") or not steps[0].get("scale"):
        names = [step["type"] for step in steps]
        raise UserError(f"Export needs one Resize as the test pipeline, but it has {names}.")
    scale = steps[0]["scale"]
    return ((scale, scale) if isinstance(scale, int) else scale), steps[0].get("keep_ratio", False)


def _picture(width: int, height: int) -> np.ndarray:
    """Smooth random blobs of colour."""
    blobs = np.random.default_rng(width).integers(0, 256, (9, 11, 3), dtype=np.uint8)
    return np.array(Image.fromarray(blobs).resize((width, height), Image.Resampling.BICUBIC))


def _compare(exported: OnnxBackend, original: TorchBackend, path: Path) -> int:
    """Check sizes other than the traced one. With no threshold, any picture has detections."""
    detectors = [Detector(backend, score_thr=0, tile=0) for backend in (exported, original)]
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
