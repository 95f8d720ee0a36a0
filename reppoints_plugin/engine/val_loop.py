"""Validation in batches. Each image gets the same result as it would get alone."""

from collections import Counter
from typing import Any

import torch
from mmdet.structures import DetDataSample
from mmengine import dist
from mmengine import runner as mmengine
from mmengine.config import Config
from torch import Tensor

from ..checkpoints.loading import Loaded
from ..config.size import input_size
from ..config.text import to_plain
from ..evaluation.stream import score_dataset
from ..head.head import RepPointsHead
from ..inference.adapters import labelled_sample
from ..inference.detector import Detector
from ..inference.passes import fitting_batch, pass_pixels, run_in_passes
from ..inference.torch_backend import TorchBackend
from ..ops.devices import autocast
from ..progress import Progress
from .loader import BatchReader, Job


class ValLoop(mmengine.ValLoop):
    """Computes the scores, and each validation loss as a mean over the images.

    A run on tiles is validated as `reppoints test` scores it, which gives no losses.
    """

    stage = "val"  # in the names of the hooks

    def __init__(self, runner: Any, dataloader: Any, *args: Any, **kwargs: Any) -> None:
        # mmdet's configs ask for single images, since its own loop pads a batch to the largest.
        if isinstance(dataloader, dict) and dataloader.get("batch_size", 1) == 1:
            size = input_size(runner.cfg, self.stage)
            dataloader = dict(dataloader, batch_size=fitting_batch(size, runner.device))
        super().__init__(runner, dataloader, *args, **kwargs)
        self.reader = BatchReader(self.dataloader, collate=list)

    def run(self) -> dict[str, float]:
        """Return the results as plain numbers, in every process."""
        runner = self.runner
        runner.call_hook(f"before_{self.stage}")
        runner.call_hook(f"before_{self.stage}_epoch")
        runner.model.eval()
        scores = to_plain(self._score_tiles() if runner.settings.tile else self._score_batches())
        runner.call_hook(f"after_{self.stage}_epoch", metrics=scores)
        runner.call_hook(f"after_{self.stage}")
        return scores

    def _score_tiles(self) -> dict[str, float]:
        runner = self.runner
        config = Config(dict(test_dataloader=runner.cfg[f"{self.stage}_dataloader"]))
        backend = TorchBackend(Loaded(runner.detector, config, runner.settings), amp=self.fp16)
        return score_dataset(Detector(backend), self.dataloader.dataset, self.evaluator)

    def _score_batches(self) -> dict[str, float]:
        self._losses: dict[int, dict[str, Tensor]] = {}  # by the image's index in the dataset
        plan, hidden = list(self.dataloader.batch_sampler), self.runner.rank > 0
        jobs = [Job((self.runner.seed, *indices), indices) for indices in plan]
        with Progress(desc="scoring", total=sum(map(len, plan)), disable=hidden) as bar:
            for step, images in enumerate(self.reader.read(jobs)):
                self._run_batch(step, images, plan[step])
                bar.update(len(images))
        return self.evaluator.evaluate(len(self.dataloader.dataset)) | self._mean_losses()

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
            outputs = run_in_passes(one_pass, inputs, divisor, pass_pixels(runner.device))
        self.evaluator.process(data_samples=outputs, data_batch=batch)
        runner.call_hook(
            f"after_{self.stage}_iter", batch_idx=step, data_batch=batch, outputs=outputs
        )

    def _predict(self, batch: dict, indices: list[int]) -> list[DetDataSample]:
        model, dataset = self.runner.detector, self.dataloader.dataset
        # mmdet's own heads may have no loss in evaluation mode, and a set of views has none.
        has_loss = isinstance(getattr(model, "bbox_head", None), RepPointsHead)
        has_labels = self.stage == "val" and hasattr(dataset, "get_data_info")
        if not (has_loss and has_labels and isinstance(batch["inputs"][0], Tensor)):
            return self.runner.model.test_step(batch)
        data = model.data_preprocessor(batch, False)
        inputs, samples = data["inputs"], data["data_samples"]
        # A test pipeline may load its labels before resizing, after it, or not at all.
        infos, width = map(dataset.get_data_info, indices), model.bbox_head.converter.box_width
        labelled = [
            labelled_sample(sample.metainfo, info.get("instances", []), width)
            for sample, info in zip(samples, infos, strict=True)
        ]
        labelled = [each.to(inputs.device, non_blocking=inputs.is_cuda) for each in labelled]
        if hasattr(model, "predict_and_loss"):
            outputs, losses = model.predict_and_loss(inputs, samples, labelled)
        else:
            outputs, losses = model.predict(inputs, samples), model.loss(inputs, labelled)
        means = {name: value.clone() for name, value in model.parse_losses(losses)[1].items()}
        self._losses.update(dict.fromkeys(indices, means))
        return outputs

    def _mean_losses(self) -> dict[str, float]:
        own = {i: {k: v.item() for k, v in row.items()} for i, row in self._losses.items()}
        # The sampler repeats images to fill all processes. The index counts each image once.
        losses = {i: row for part in dist.all_gather_object(own) for i, row in part.items()}
        totals: Counter = Counter()
        for index in sorted(losses):
            totals.update(losses[index])
        return {f"val/{name}": total / len(losses) for name, total in totals.items()}


class TestLoop(ValLoop):
    """The validation loop without losses, for mmdet's own `test.py`."""

    stage = "test"
