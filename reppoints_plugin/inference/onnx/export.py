"""Export to ONNX, written only once ONNX Runtime agrees with PyTorch."""

import io
import json
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from ...checkpoints.loading import Loaded
from ...config.loading import inference_pipeline, is_type
from ...errors import UserError
from ...files import atomic_write
from ...head.head import RepPointsHead
from ..detector import Detector
from .graph import WholeDetector

OUTPUTS = ["boxes", "scores", "labels", "points"]
_OPSET = 17
_CHECKED = 20  # the best detections of each test picture


def export_onnx(loaded: Loaded, path: Path) -> int:
    """Write the model to `path`, and give the number of detections that were compared."""
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        raise UserError("Export needs ONNX. Run `pip install onnx onnxruntime`.")
    if path.exists() and path.suffix != ".onnx":
        raise UserError(f"{path}: exists, and is not an ONNX file. Give --out a name in .onnx.")
    import onnx

    whole = WholeDetector(loaded.model, *_resize_settings(loaded)).eval()
    buffer = io.BytesIO()
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the tracer's doubts are settled by `_compare`
        try:
            torch.onnx.export(
                whole,
                (torch.from_numpy(_picture(500, 380)),),
                buffer,  # type: ignore[arg-type]
                input_names=["image"],
                output_names=OUTPUTS,
                dynamic_axes={"image": {0: "height", 1: "width"}}
                | {name: {0: "detections"} for name in OUTPUTS},
                opset_version=_OPSET,
                dynamo=False,  # torch.export cannot resize to a size that it computes
            )
        except RuntimeError as error:
            raise UserError(
                f"{path}: not written, because a layer of this model has no ONNX form: "
                f"{str(error).splitlines()[0]}"
            ) from error
    model = onnx.load_from_string(buffer.getvalue())
    onnx.helper.set_model_props(model, {"classes": json.dumps(loaded.classes, ensure_ascii=False)})
    if foreign := {node.op_type for node in model.graph.node if node.domain}:
        raise UserError(f"{path}: not written, because {sorted(foreign)} are not standard ONNX.")
    content = model.SerializeToString()
    compared = _compare(model, loaded, path)
    with atomic_write(path) as file:
        file.write(content)
    return compared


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


def _compare(model: Any, loaded: Loaded, path: Path) -> int:
    """Check sizes other than the traced one. With no threshold, any picture has detections."""
    import onnx
    import onnxruntime

    threshold = next(tensor for tensor in model.graph.initializer if tensor.name == "score_thr")
    threshold.CopyFrom(onnx.numpy_helper.from_array(np.zeros(1, np.float32), "score_thr"))
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    detector, compared = Detector(loaded, score_thr=0), 0
    for width, height in ((640, 480), (300, 450), (900, 200)):
        image = _picture(width, height)
        expected = detector(image)
        try:
            found = dict(zip(OUTPUTS, session.run(None, {"image": image}), strict=True))
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise UserError(
                f"{path}: not written, because the graph fails on a {width}x{height} image. The "
                f"backbone probably fixes its input size. ({str(error).splitlines()[0]})"
            ) from error
        # The two resize functions differ by a grey level, which can tip a close NMS decision.
        pixel = max(width, height) / 200
        same = np.abs(expected.scores[:_CHECKED, None] - found["scores"]) < 0.02
        same &= expected.labels[:_CHECKED, None] == found["labels"]
        same &= np.abs(expected.boxes[:_CHECKED, None] - found["boxes"]).max(axis=2) < pixel
        same &= np.abs(expected.points[:_CHECKED, None] - found["points"]).max(axis=(2, 3)) < pixel
        matched = same.any(axis=1)
        if matched.sum() < 0.8 * len(matched):
            raise UserError(
                f"{path}: not written, because ONNX Runtime repeats only {matched.sum()} of "
                f"PyTorch's {len(matched)} best detections on a {width}x{height} image. Some layer "
                "of this model does not export correctly."
            )
        compared += int(matched.sum())
    return compared
