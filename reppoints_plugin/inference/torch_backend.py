"""Running a checkpoint's model on pixels in memory."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
import torch
from mmdet.datasets.transforms import PackDetInputs
from mmengine.dataset import Compose, pseudo_collate

from ..checkpoints.loading import Loaded
from ..config.loading import entries, inference_pipeline, is_type
from ..config.size import input_size
from ..engine.passes import run_in_passes
from ..errors import UserError
from ..models.compiled import compile_model
from ..ops.devices import autocast
from .adapters import final_test_cfg, from_instances
from .merge import Found
from .tta import TTAModel, tta_pipeline

# On a CPU, a batch is faster than its images one by one at some sizes, and slower at others.
_GPU_BATCH_SIZE = 8


class TorchBackend:
    """The `Backend` of a loaded model, which it takes over. `Detector.load` explains the rest."""

    traces = True

    def __init__(
        self, loaded: Loaded, tta: bool = False, amp: bool = False, compile: bool = False
    ) -> None:
        self.model, self.classes, self.score_thr = loaded.model, loaded.classes, loaded.score_thr
        self.size, self.tile = input_size(loaded.config), loaded.config.get("tile")
        self.device: torch.device = next(self.model.parameters()).device
        self.batch_size = 1 if self.device.type == "cpu" else _GPU_BATCH_SIZE
        self.score_floor: float = final_test_cfg(self.model).score_thr
        self.max_detections: int | None = final_test_cfg(self.model).get("max_per_img")
        self._amp = amp
        detector = self.model.module if isinstance(self.model, TTAModel) else self.model
        self._pad_divisor: int = detector.data_preprocessor.pad_size_divisor
        steps = _from_array(inference_pipeline(loaded.config))
        self._pipeline = Compose(tta_pipeline(steps, loaded.config) if tta else steps)
        if compile:
            compile_model(self.model)
        if tta:
            self.model = TTAModel(self.model)

    def prepare(self, image: np.ndarray, name: str = "The image") -> dict[str, Any]:
        """Run the test pipeline."""
        try:
            # mmdet's pipelines take BGR.
            return self._pipeline({"img": cv2.cvtColor(image, cv2.COLOR_RGB2BGR)})
        except cv2.error as error:
            raise UserError(
                f"{name}: at {image.shape[1]}x{image.shape[0]}, it would be less than a pixel "
                "thick at the model's input size. Cut it into shorter pieces."
            ) from error

    @torch.no_grad()
    def detect(self, inputs: Sequence[dict[str, Any]], score_thr: float) -> list[Found]:
        """Detect in as few passes as the inputs' sizes allow."""

        def run(group: list[int]) -> list[Any]:
            return self.model.test_step(pseudo_collate([inputs[i] for i in group]))

        final_test_cfg(self.model).score_thr = score_thr
        with autocast(self.device, self._amp):
            samples = run_in_passes(run, [packed["inputs"] for packed in inputs], self._pad_divisor)
        return [from_instances(sample.pred_instances) for sample in samples]


class _PackInOneThread(PackDetInputs):
    """Reorders the channels with NumPy, where mmdet's step would with torch.

    torch would start a team of OpenMP threads for each thread that reads. With more threads than
    cores, the model's own team sleeps between operators, which costs a small model a third more.
    """

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        planes = np.ascontiguousarray(np.atleast_3d(results["img"]).transpose(2, 0, 1))
        return super().transform(results | dict(img=planes.transpose(1, 2, 0)))


def _from_array(steps: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Make a test pipeline start from pixels in memory, with no file and no annotations."""
    load, *rest = steps
    start = dict(type="mmdet.LoadImageFromNDArray", to_float32=load.get("to_float32", False))
    for step in rest:
        if is_type(step, "TestTimeAug"):  # it lists each step's choices
            step["transforms"] = list(filter(None, map(_unlabelled, step["transforms"])))
    for step in entries(rest):
        if is_type(step, "PackDetInputs"):
            step["type"] = _PackInOneThread
    return [start, *_unlabelled(rest)]


def _unlabelled(steps: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [step for step in steps if not is_type(step, "LoadAnnotations")]
