"""Running a checkpoint's model on pixels in memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from mmdet.datasets.transforms import PackDetInputs
from mmengine.dataset import Compose, pseudo_collate

from ..checkpoints.loading import Loaded
from ..config.pipelines import prediction_steps
from ..geometry import clip
from ..head.head import RepPointsHead
from ..models.compiled import compile_model
from ..ops.devices import autocast
from .adapters import final_test_cfg, from_instances
from .backend import Limits
from .merge import Found
from .passes import MAX_BATCH, run_in_passes
from .tta import TTAModel, tta_pipeline


class TorchBackend:
    """The `Backend` of a loaded model, which it takes over. `Detector.load` explains the rest."""

    def __init__(
        self, loaded: Loaded, tta: bool = False, amp: bool = False, compile: bool = False
    ) -> None:
        self.model, self.config, self.settings, self.trained_on = loaded
        self.device: torch.device = next(self.model.parameters()).device
        # On a CPU, a batch is faster than its images one by one at some sizes and slower at others.
        self.batch_size = 1 if self.device.type == "cpu" else MAX_BATCH
        head, last = getattr(self.model, "bbox_head", None), final_test_cfg(self.model)
        self.traces = isinstance(head, RepPointsHead)
        self._first_cfg = getattr(head, "test_cfg", None) or last  # of the first stage
        self.limits = Limits(
            last.get("score_thr", 0),
            (last.get("nms") or {}).get("iou_threshold"),
            last.get("max_per_img"),
            self._first_cfg.get("nms_pre"),
        )
        self._amp = amp
        self._pad_divisor = getattr(self.model.data_preprocessor, "pad_size_divisor", 1)
        steps = prediction_steps(self.config)
        steps[-1] = dict(steps[-1], type=_PackInOneThread)
        self._pipeline = Compose(tta_pipeline(steps, self.config, self.settings) if tta else steps)
        if compile:
            compile_model(self.model)
        if tta:
            self.model = TTAModel(self.model)

    def prepare(self, image: np.ndarray) -> dict[str, Any]:
        """Run the test pipeline. A strip is padded only if resizing would leave none of it."""
        return self._pipeline(dict(rgb=image, max_aspect=max(self.settings.size or image.shape)))

    @torch.no_grad()
    def detect(self, inputs: Sequence[dict[str, Any]], limits: Limits) -> list[Found]:
        """Detect in as few passes as the inputs' sizes allow."""

        def run(group: list[int]) -> list[Any]:
            return self.model.test_step(pseudo_collate([inputs[i] for i in group]))

        self._set(limits)
        with autocast(self.device, self._amp):
            samples = run_in_passes(run, [packed["inputs"] for packed in inputs], self._pad_divisor)
        results = [from_instances(sample.pred_instances) for sample in samples]
        for found, sample in zip(results, samples, strict=True):  # the loader pads a thin strip
            found["boxes"] = clip(found["boxes"], np.array([0, 0, *sample.ori_shape[::-1]]))
        return results

    def _set(self, limits: Limits) -> None:
        first, last = self._first_cfg, final_test_cfg(self.model)
        last["score_thr"] = limits.score_thr
        if limits.iou is not None:
            last["nms"]["iou_threshold"] = limits.iou
        if limits.nms_pre is not None:
            first["nms_pre"] = limits.nms_pre
        if limits.max_per_img is not None:  # a second stage needs as many proposals as it may keep
            first["max_per_img"] = max(first.get("max_per_img", 0), limits.max_per_img)
            last["max_per_img"] = limits.max_per_img


class _PackInOneThread(PackDetInputs):
    """Reorders the channels with NumPy, where mmdet's step would with torch.

    torch would start a team of OpenMP threads for each thread that reads. With more threads than
    cores, the model's own team sleeps between operators, which costs a small model a third more.
    """

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        planes = np.ascontiguousarray(np.atleast_3d(results["img"]).transpose(2, 0, 1))
        return super().transform(results | dict(img=planes.transpose(1, 2, 0)))
