"""What a run prints. The full log goes to a file."""

from collections import Counter
from typing import Any

from mmengine.dist import master_only
from mmengine.hooks import Hook

from ..progress import Progress


class ConsoleHook(Hook):
    """Shows progress with the time left, and adds each epoch's mean losses to the history."""

    priority = "LOW"

    def before_train(self, runner: Any) -> None:
        self.training = Progress(runner.max_iters, runner.iter)

    def before_train_epoch(self, runner: Any) -> None:
        self.totals: Counter = Counter()
        self.steps = 0

    @master_only
    def after_train_iter(self, runner: Any, batch_idx: int, **step: Any) -> None:
        self.totals.update({k: v.item() for k, v in step["outputs"].items() if "loss" in k})
        self.steps += 1
        self.training.update(
            runner.iter + 1,
            f"epoch {runner.epoch + 1}/{runner.max_epochs}  "
            f"step {batch_idx + 1}/{len(runner.train_dataloader)}  "
            f"loss {self.totals['loss'] / self.steps:.3f}",
        )

    def after_train_epoch(self, runner: Any) -> None:
        self.training.clear()
        means = {f"train/{name}": total / self.steps for name, total in self.totals.items()}
        runner.history.append(dict(epoch=runner.epoch + 1, **means))

    def before_val_epoch(self, runner: Any) -> None:
        self.scoring = Progress(len(runner.val_dataloader))

    def before_test_epoch(self, runner: Any) -> None:
        self.scoring = Progress(len(runner.test_dataloader))

    @master_only
    def after_val_iter(self, runner: Any, batch_idx: int, **_: Any) -> None:
        self.scoring.update(batch_idx + 1, f"scoring {batch_idx + 1}/{self.scoring.total}")

    def after_val_epoch(self, runner: Any, metrics: Any = None) -> None:
        self.scoring.clear()

    after_test_iter, after_test_epoch = after_val_iter, after_val_epoch

    @master_only
    def show_epoch(self, runner: Any) -> None:
        """Print the newest row of the history."""
        row = runner.history[-1]
        columns = {
            "train/loss": "loss",
            "val/loss": "val loss",
            "coco/bbox_mAP": "AP",
            "coco/bbox_mAP_50": "AP50",
        }
        values = "".join(
            f"  {label} {row[key]:.3f}" for key, label in columns.items() if key in row
        )
        left = self.training.time_left(runner.iter)
        print(f"epoch {row['epoch']}/{runner.max_epochs}{values}{left}", flush=True)
