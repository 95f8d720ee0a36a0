"""A training loop that can stop and resume at any step, and waits for the device only to log."""

import math
import signal
from typing import Any

import torch
from mmengine import dist
from mmengine.hooks import EarlyStoppingHook, EMAHook, LoggerHook
from mmengine.runner import EpochBasedTrainLoop

from ..config.augmentation import mosaic_share
from ..config.schedule import default_epochs
from ..console import handling_signals, stop_signals
from ..errors import UserError
from ..inference.pictures import save_picture
from ..progress import Progress, clock
from . import run_folder
from .batch_picture import draw_batch
from .history import Losses, best_row, describe
from .loader import BatchReader, Job, reseed
from .processes import anywhere

_SIGNAL_CHECK = 10  # steps between which several processes ask whether any was signalled
_MOSAIC_EPOCHS = 0.85  # their share of a run, which ends on whole images like those of the test
_MAX_OVERFLOWS = 20  # fp16 losses in a row


class TrainLoop(EpochBasedTrainLoop):
    """Every random draw follows from the seed and the step, so a resumed run repeats them all."""

    def __init__(
        self, runner: Any, dataloader: Any, max_epochs: int | None, **options: Any
    ) -> None:
        super().__init__(runner, dataloader, max_epochs or 1, **options)
        if max_epochs is None:
            epochs = default_epochs(runner.cfg, len(self.dataloader.dataset))
            self._max_epochs = runner.cfg.train_cfg.max_epochs = epochs
            self._max_iters = epochs * len(self.dataloader)
        self.reader = BatchReader(self.dataloader, self.dataloader.collate_fn)
        self.losses = Losses()
        self.validation_pending = False
        self._signal = 0  # the number of the one that this process got
        self._stopping = False  # whether any process got one, as of the last reading
        self._overflows = 0
        self._log_intervals = [h.interval for h in self.runner.hooks if isinstance(h, LoggerHook)]

    @property
    def step_in_epoch(self) -> int:
        """How many steps of the current epoch are done."""
        return self._iter - self._epoch * len(self.dataloader)

    def run(self) -> torch.nn.Module:
        """Train, validate and save, epoch by epoch."""
        runner = self.runner
        runner.call_hook("before_train")
        self.progress = Progress(total=self._max_iters, initial=self._iter, disable=runner.rank > 0)
        with self.progress:
            self._finish_epoch()  # for a run that was stopped during validation
            while self._epoch < self._max_epochs and not self.stop_training:
                with handling_signals(self._defer_signal, signal.SIGINT, *stop_signals()):
                    self.run_epoch()
                    self._decide_current_val_interval()
                    due = self._epoch % self.val_interval == 0 or self._epoch == self._max_epochs
                    begun = runner.val_loop is not None and self._epoch >= self.val_begin
                    self.validation_pending = due and begun
                    runner.save(run_folder.LAST)  # first, so that no fault in validation costs it
                if anywhere(self._signal > 0)[0]:
                    raise KeyboardInterrupt(self._signal)
                self._finish_epoch()
        if self._epoch < self._max_epochs:
            runner.say(f"Stopped after epoch {self._epoch}: {_why_stopped(runner.hooks)}.")
        runner.call_hook("after_train")
        return runner.model

    def run_epoch(self) -> None:
        """Run the steps of this epoch that are still to do, and add its row to the history."""
        runner = self.runner
        runner.call_hook("before_train_epoch")
        runner.model.train()
        self.progress.set_description_str(f"epoch {self._epoch + 1}/{self._max_epochs}", False)
        key = (runner.seed, runner.rank, self._epoch)
        reseed(*key)
        in_mosaics = self._epoch < int(_MOSAIC_EPOCHS * self._max_epochs)
        mosaic = mosaic_share(runner.cfg) if in_mosaics else 0
        batches = enumerate(self.dataloader.batch_sampler)
        jobs = [Job((*key, n, 0), batch, mosaic) for n, batch in batches]
        first = self.step_in_epoch
        for step, batch in enumerate(self.reader.read(jobs[first:]), start=first):
            if self._iter == 0 and runner.rank == 0:
                picture = draw_batch(batch, runner.classes)
                save_picture(picture, runner.folder / run_folder.BATCH, run_folder.OWNER)
            reseed(*key, step, 1)
            if self._step(step, batch) and step + 1 < len(jobs):
                runner.save(run_folder.LAST)
                raise KeyboardInterrupt(self._signal)
        self.progress.clear()
        # Each process keeps its own batch-norm statistics. All must score those that are saved.
        averaged = [hook.ema_model for hook in runner.hooks if isinstance(hook, EMAHook)]
        for buffer in (b for model in (runner.model, *averaged) for b in model.buffers()):
            dist.broadcast(buffer)
        runner.history.append(dict(epoch=self._epoch + 1, **self.losses.means()))
        self.losses = Losses()
        runner.call_hook("after_train_epoch")
        self._epoch += 1

    def _step(self, step: int, batch: Any) -> bool:
        """Train on one batch, and say whether to stop now."""
        runner, wrapper, done = self.runner, self.runner.optim_wrapper, step + 1
        runner.call_hook("before_train_iter", batch_idx=step, data_batch=batch)
        outputs = runner.model.train_step(batch, optim_wrapper=wrapper)
        self.losses.add(outputs | getattr(wrapper, "logged", {}))
        logged = done == len(self.dataloader) or any(done % n == 0 for n in self._log_intervals)
        # Several processes must all read at the same steps, whichever of them got a signal.
        checked = done % _SIGNAL_CHECK == 0 if runner.distributed else self._signal > 0
        if logged or checked:
            self._read_losses()
        runner.call_hook("after_train_iter", batch_idx=step, data_batch=batch, outputs=outputs)
        self._iter += 1
        self.progress.update()
        # Gradients that are still accumulating could not be saved.
        return self._stopping and wrapper.should_update()

    def _read_losses(self) -> None:
        """Log the unread steps, and refuse to go on if any diverged."""
        runner, steps, problem = self.runner, self.losses.read(), ""
        scaler = getattr(runner.optim_wrapper, "loss_scaler", None)
        allowed = _MAX_OVERFLOWS if scaler and scaler.is_enabled() else 0  # it skips those steps
        for number, values in enumerate(steps, start=self._iter + 2 - len(steps)):
            broken = [name for name, value in values.items() if not math.isfinite(value)]
            self._overflows = self._overflows + 1 if "loss" in broken else 0
            if self._overflows > allowed and not problem:
                problem = f"{', '.join(broken)} became NaN or infinite at step {number}"
            for name in (name for name in values if name not in broken):
                runner.message_hub.update_scalar(f"train/{name}", values[name])
        diverged, self._stopping = anywhere(bool(problem), self._signal > 0)
        if diverged:
            rate = max(group["lr"] for group in runner.optim_wrapper.param_groups)
            raise UserError(
                f"{runner.work_dir}: training stopped, because {problem or 'a process diverged'}. "
                "Checkpoints saved before are intact. The usual cause is too high a learning rate "
                f"(now {rate:.3g}): lower optim_wrapper.optimizer.lr, or train without --amp."
            )
        self.progress.set_postfix_str(describe(self.losses.means()), refresh=False)

    def _finish_epoch(self) -> None:
        """Validate if that is due, keep the best weights, and report the newest row."""
        runner, history = self.runner, self.runner.history
        if self.validation_pending:
            scores = runner.val_loop.run()
            _require_monitors(runner.hooks, scores)
            history[-1].update(scores)
            self.validation_pending = False
            if best_row(history) is history[-1]:
                runner.save(run_folder.BEST)
            # Earlier, the next epoch's file will have these scores, and a resume would redo them.
            if self._epoch == self._max_epochs or self.stop_training:
                runner.save(run_folder.LAST)
        if history and self.step_in_epoch == 0 and runner.rank == 0:
            run_folder.write_reports(runner.folder, history)
            line = f"epoch {self._epoch}/{self._max_epochs}  {describe(history[-1])}"
            print(line + self._time_left(), flush=True)

    def _time_left(self) -> str:
        done, left = self._iter - self.progress.initial, self._max_iters - self._iter
        if not (done and left) or self.stop_training:
            return ""
        return f"  {clock(self.progress.format_dict['elapsed'] * left / done)} left"

    def _defer_signal(self, number: int, _: object) -> None:
        """Let a signal wait for the end of the step. A second Ctrl-C stops at once."""
        self._signal = number
        if not self.runner.distributed:  # torchrun repeats the terminal's signal
            signal.signal(signal.SIGINT, signal.default_int_handler)


def _require_monitors(hooks: list[Any], scores: dict[str, float]) -> None:
    for hook in hooks:
        if isinstance(hook, EarlyStoppingHook) and hook.monitor not in scores:
            raise UserError(
                f"EarlyStoppingHook monitors {hook.monitor!r}, which validation does not give. "
                "Choose one such as 'coco/bbox_mAP' or 'val/loss', and add --resume."
            )


def _why_stopped(hooks: list[Any]) -> str:
    for hook in (hook for hook in hooks if isinstance(hook, EarlyStoppingHook)):
        if hook.wait_count >= hook.patience:
            return (
                f"{hook.monitor} improved by less than {abs(hook.min_delta):g} in the last "
                f"{hook.wait_count} validations (best: {hook.best_score:.3f})"
            )
        limit = hook.stopping_threshold
        if limit is not None and hook.rule_map[hook.rule](hook.best_score, limit):
            return f"{hook.monitor} reached {hook.best_score:.3f}, past the threshold of {limit:g}"
    return "a hook asked for it; see the log"
