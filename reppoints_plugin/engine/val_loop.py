"""Validation and scoring, in batches that change no image's result."""

import math
from collections import Counter
from typing import Any

import torch
from mmdet.structures import DetDataSample
from mmengine import dist
from mmengine import runner as mmengine
from mmengine.model import is_model_wrapper
from mmengine.structures import InstanceData
from torch import Tensor

from ..checkpoints.stored_config import to_plain
from ..config.size import input_size
from ..head.head import RepPointsHead
from ..ops.devices import autocast
from ..progress import Progress
from .loader import BatchReader, Job
from .passes import run_in_passes

_PIXELS, _BATCH = 800 * 1344, 8  # a pass on a CPU has at most the pixels of one such image


class TestLoop(mmengine.ValLoop):
    """Scores a set of images."""

    stage = "test"  # in the names of the hooks

    def __init__(self, runner: Any, dataloader: Any, *args: Any, **kwargs: Any) -> None:
        self._pixels = _BATCH * _PIXELS if runner.device.type == "cuda" else _PIXELS
        size = input_size(runner.cfg, self.stage)
        # mmdet's configs ask for single images, since its own loop pads a batch to the largest.
        if size and isinstance(dataloader, dict) and dataloader.get("batch_size", 1) == 1:
            fitting = max(self._pixels // math.prod(size), 1)
            dataloader = dict(dataloader, batch_size=min(fitting, _BATCH))
        super().__init__(runner, dataloader, *args, **kwargs)
        self.reader = BatchReader(self.dataloader, collate=list)
        # Without the wrapper for several processes, but with that for several views.
        self.model = runner.model.module if is_model_wrapper(runner.model) else runner.model

    def run(self) -> dict[str, float]:
        """Give the scores, in every process."""
        runner = self.runner
        runner.call_hook(f"before_{self.stage}")
        runner.call_hook(f"before_{self.stage}_epoch")
        runner.model.eval()
        plan = list(self.dataloader.batch_sampler)
        jobs = [Job((runner.seed, *indices), indices) for indices in plan]
        with Progress(desc="scoring", total=sum(map(len, plan)), disable=runner.rank > 0) as bar:
            for step, images in enumerate(self.reader.read(jobs)):
                self._run_batch(step, images, plan[step])
                bar.update(len(images))
        scores = self._scores()
        runner.call_hook(f"after_{self.stage}_epoch", metrics=scores)
        runner.call_hook(f"after_{self.stage}")
        return scores

    @torch.no_grad()
    def _run_batch(self, step: int, images: list[dict], indices: list[int]) -> None:
        runner, collate = self.runner, self.dataloader.collate_fn
        batch = collate(images)
        runner.call_hook(f"before_{self.stage}_iter", batch_idx=step, data_batch=batch)

        def one_pass(group: list[int]) -> list[DetDataSample]:
            return self._predict(collate([images[i] for i in group]), [indices[i] for i in group])

        divisor = getattr(runner.detector.data_preprocessor, "pad_size_divisor", 1)
        inputs = [image["inputs"] for image in images]
        with autocast(runner.device, self.fp16):
            outputs = run_in_passes(one_pass, inputs, divisor, self._pixels)
        self.evaluator.process(data_samples=outputs, data_batch=batch)
        runner.call_hook(
            f"after_{self.stage}_iter", batch_idx=step, data_batch=batch, outputs=outputs
        )

    def _predict(self, batch: dict, indices: list[int]) -> list[DetDataSample]:
        return self.runner.model.test_step(batch)

    def _scores(self) -> dict[str, float]:
        return self.evaluator.evaluate(len(self.dataloader.dataset))


class ValLoop(TestLoop):
    """Adds `val/loss` and its parts to the scores: each loss's mean over the images."""

    stage = "val"

    def run(self) -> dict[str, float]:
        """Give the scores and the losses, as plain numbers."""
        self._losses: dict[int, dict[str, Tensor]] = {}  # by the image's index in the dataset
        return to_plain(super().run())

    def _predict(self, batch: dict, indices: list[int]) -> list[DetDataSample]:
        model, dataset = self.model, self.dataloader.dataset
        # mmdet's own heads may have no loss in evaluation mode, and a set of views has none.
        has_loss = isinstance(getattr(model, "bbox_head", None), RepPointsHead)
        has_labels = hasattr(dataset, "get_data_info")
        if not (has_loss and has_labels and isinstance(batch["inputs"][0], Tensor)):
            return model.val_step(batch)
        data = model.data_preprocessor(batch, False)
        inputs, samples = data["inputs"], data["data_samples"]
        width = model.bbox_head.converter.box_width
        labelled = [
            _with_labels(
                sample, dataset.get_data_info(i).get("instances", []), width, inputs.device
            )
            for sample, i in zip(samples, indices, strict=True)
        ]
        if hasattr(model, "predict_and_loss"):
            outputs, losses = model.predict_and_loss(inputs, samples, labelled)
        else:
            outputs, losses = model.predict(inputs, samples), model.loss(inputs, labelled)
        means = {name: value.clone() for name, value in model.parse_losses(losses)[1].items()}
        self._losses.update(dict.fromkeys(indices, means))
        return outputs

    def _scores(self) -> dict[str, float]:
        own = {i: {k: v.item() for k, v in row.items()} for i, row in self._losses.items()}
        # By index, the repeated images that even out the processes' shares count once.
        losses = {i: row for part in dist.all_gather_object(own) for i, row in part.items()}
        totals: Counter = Counter()
        for index in sorted(losses):
            totals.update(losses[index])
        means = {f"val/{name}": total / len(losses) for name, total in totals.items()}
        return super()._scores() | means


def _with_labels(
    sample: DetDataSample, instances: list[dict], width: int, device: torch.device
) -> DetDataSample:
    """A copy of `sample` with the dataset's boxes, in the pixels of the network's input.

    A test pipeline may load its labels before resizing, after it, or not at all.
    """
    boxes = torch.tensor([i["bbox"] for i in instances], dtype=torch.float32).reshape(-1, width)
    boxes *= torch.tensor(sample.get("scale_factor", (1, 1))).repeat(width // 2)
    labels = torch.tensor([i["bbox_label"] for i in instances], dtype=torch.long)
    crowd = torch.tensor([bool(i.get("ignore_flag")) for i in instances], dtype=torch.bool)
    labelled = DetDataSample(metainfo=sample.metainfo)
    labelled.gt_instances = InstanceData(bboxes=boxes[~crowd], labels=labels[~crowd])
    labelled.ignored_instances = InstanceData(bboxes=boxes[crowd], labels=labels[crowd])
    return labelled.to(device, non_blocking=True)
