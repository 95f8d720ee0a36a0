"""A training loop that can stop and resume at any step, and a validation loop with losses."""

import math
import random
import signal
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import get_box_tensor
from mmengine import dist
from mmengine.runner import EpochBasedTrainLoop, ValLoop, autocast
from mmengine.structures import InstanceData
from torch.utils.data import DataLoader, Dataset

from ..errors import UserError
from ..head.head import RepPointsHead
from ..models.detector import RepPointsDetector


def _reseed(*key: int) -> None:
    seed = int(np.random.SeedSequence(key).generate_state(1)[0])
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


class _Batches(Dataset):
    """Whole batches, each augmented from its own seed, whichever worker makes it and when."""

    def __init__(self, loader: DataLoader, plan: list[list[int]], key: tuple[int, ...]) -> None:
        self.dataset, self.collate, self.plan, self.key = (
            loader.dataset,
            loader.collate_fn,
            plan,
            key,
        )

    def __getitem__(self, step: int) -> Any:
        _reseed(*self.key, step, 0)
        try:
            return self.collate([self.dataset[index] for index in self.plan[step]])
        except UserError as error:  # raised in a worker, it would gain a traceback
            return error


def _unchanged(batch: Any) -> Any:
    return batch


class TrainLoop(EpochBasedTrainLoop):
    """Every random draw follows from the seed and the step, so a resumed run repeats them all."""

    interrupted = False

    def run(self) -> torch.nn.Module:
        """Train, validate and save, epoch by epoch."""
        runner = self.runner
        runner.call_hook("before_train")
        self._validate()  # for a run that was stopped during validation
        while self._epoch < self._max_epochs and not self.stop_training:
            with self._deferring_interrupts():
                self.run_epoch()
                self._decide_current_val_interval()
                due = self._epoch % self.val_interval == 0 or self._epoch == self._max_epochs
                begun = runner.val_loop is not None and self._epoch >= self.val_begin
                runner.validation_pending = due and begun
                runner.save_progress()  # first, so that no fault in validation costs the epoch
            if _anywhere(self.interrupted)[0]:
                raise KeyboardInterrupt
            self._validate()
        runner.call_hook("after_train")
        return runner.model

    def _validate(self) -> None:
        if self.runner.validation_pending:
            self.runner.record_validation(self.runner.val_loop.run())
            self.runner.save_progress()

    def run_epoch(self) -> None:
        """Run the steps of this epoch that are still to do."""
        runner, loader = self.runner, self.dataloader
        runner.call_hook("before_train_epoch")
        runner.model.train()
        key = (runner.seed, dist.get_rank(), self._epoch)
        _reseed(*key)
        plan = list(loader.batch_sampler)
        steps = range(self._iter - self._epoch * len(loader), len(plan))
        batches = DataLoader(
            _Batches(loader, plan, key),
            batch_size=None,
            sampler=steps,
            collate_fn=_unchanged,
            num_workers=loader.num_workers,
            pin_memory=loader.pin_memory,
        )
        for step, batch in zip(steps, batches, strict=True):
            if isinstance(batch, UserError):
                raise batch
            _reseed(*key, step, 1)
            stop = self._step(step, batch)
            if stop and step != steps[-1]:
                runner.save_progress()
                raise KeyboardInterrupt
        # Each process keeps its own batch-norm statistics. All must score those that are saved.
        for buffer in runner.model.buffers():
            dist.broadcast(buffer)
        runner.call_hook("after_train_epoch")
        self._epoch += 1

    def _step(self, step: int, batch: Any) -> bool:
        """Train on one batch, and say whether to stop now."""
        runner = self.runner
        runner.call_hook("before_train_iter", batch_idx=step, data_batch=batch)
        outputs = runner.model.train_step(batch, optim_wrapper=runner.optim_wrapper)
        diverged, interrupted = _anywhere(not outputs["loss"].isfinite(), self.interrupted)
        if diverged:
            raise UserError(_diverged(runner, outputs))
        runner.call_hook("after_train_iter", batch_idx=step, data_batch=batch, outputs=outputs)
        self._iter += 1
        # Gradients that are still accumulating could not be saved.
        return interrupted and runner.optim_wrapper.should_update()

    @contextmanager
    def _deferring_interrupts(self) -> Iterator[None]:
        """Let Ctrl-C wait for the end of the step. A second one stops at once."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return

        def defer(*_: Any) -> None:
            self.interrupted = True
            if not self.runner.distributed:  # torchrun repeats the terminal's signal
                signal.signal(signal.SIGINT, signal.default_int_handler)

        usual = signal.signal(signal.SIGINT, defer)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, usual)


def _anywhere(*flags: bool) -> list[bool]:
    """Whether each flag is set in any process."""
    counts = torch.tensor(flags, dtype=torch.int)
    dist.all_reduce(counts)
    return [count > 0 for count in counts.tolist()]


def _diverged(runner: Any, outputs: dict[str, torch.Tensor]) -> str:
    names = [key for key, value in outputs.items() if not math.isfinite(value.item())]
    rate = max(group["lr"] for group in runner.optim_wrapper.param_groups)
    return (
        f"{runner.work_dir}: training stopped, because {', '.join(names) or 'the loss'} became NaN "
        f"or infinite at step {runner.iter + 1}. Checkpoints saved before are intact. The usual "
        f"cause is too high a learning rate (now {rate:.3g}): lower optim_wrapper.optimizer.lr, "
        "or train without --amp."
    )


class ValLoopWithLoss(ValLoop):
    """Scores the validation set, and adds `val/loss...`: each loss's mean over the batches."""

    def run(self) -> dict[str, float]:
        """Give the scores and the losses."""
        runner = self.runner
        runner.call_hook("before_val")
        runner.call_hook("before_val_epoch")
        runner.model.eval()
        self.losses: list[dict[str, float]] = []
        for step, batch in enumerate(self.dataloader):
            self.run_iter(step, batch)
        images = len(self.dataloader.dataset)
        scores = self.evaluator.evaluate(images)
        # Collecting drops the repeated images that even out the processes' shares.
        total: Counter = Counter()
        for losses in dist.collect_results(self.losses, images, "gpu") or []:
            total.update(losses)
        scores.update({f"val/{name}": value / images for name, value in total.items()})
        runner.call_hook("after_val_epoch", metrics=scores)
        runner.call_hook("after_val")
        return scores

    @torch.no_grad()
    def run_iter(self, idx: int, data_batch: Any) -> None:
        """Predict one batch, and note its losses once for each image."""
        runner, model = self.runner, self.runner.detector
        runner.call_hook("before_val_iter", batch_idx=idx, data_batch=data_batch)
        with autocast(enabled=self.fp16):
            data = model.data_preprocessor(data_batch, False)
            inputs, samples = data["inputs"], data["data_samples"]
            labelled = self._labelled(samples)
            losses: dict[str, Any] = {}
            if labelled and isinstance(model, RepPointsDetector):
                outputs, losses = model.predict_and_loss(inputs, samples, labelled)
            else:
                outputs = model.predict(inputs, samples)
                # mmdet's own heads may have no loss in evaluation mode.
                if labelled and isinstance(getattr(model, "bbox_head", None), RepPointsHead):
                    losses = model.loss(inputs, labelled)
        values = model.parse_losses(losses)[1] if losses else {}
        self.losses += [{name: value.item() for name, value in values.items()}] * len(samples)
        self.evaluator.process(data_samples=outputs, data_batch=data_batch)
        runner.call_hook("after_val_iter", batch_idx=idx, data_batch=data_batch, outputs=outputs)

    def _labelled(self, samples: list[DetDataSample]) -> list[DetDataSample]:
        """The samples with their boxes in the network's pixels; none if labels are not loaded."""
        pipeline = getattr(self.dataloader.dataset, "pipeline", None)
        steps = [type(step).__name__ for step in getattr(pipeline, "transforms", [])]
        if "LoadAnnotations" not in steps:
            return []
        if not any("Resize" in step for step in steps[: steps.index("LoadAnnotations")]):
            return samples
        resized = [sample.new() for sample in samples]
        for sample in resized:
            for field in {"gt_instances", "ignored_instances"} & set(sample.keys()):
                labels, boxes = sample.get(field).labels, get_box_tensor(sample.get(field).bboxes)
                boxes = boxes * boxes.new_tensor(sample.scale_factor).repeat(2)
                setattr(sample, field, InstanceData(bboxes=boxes, labels=labels))
        return resized
