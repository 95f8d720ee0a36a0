"""mmengine's runner, made quiet, resumable and safe with checkpoints.

Shipped configs name it as their `runner_type`, so mmdet's own scripts use it too.
"""

import copy
import logging
import math
import uuid
from contextlib import nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from mmengine import dist
from mmengine.config import Config
from mmengine.model import BaseTTAModel, MMDistributedDataParallel, is_model_wrapper
from mmengine.runner import Runner as MMEngineRunner
from mmengine.runner.checkpoint import weights_to_cpu

from .. import __version__
from ..checkpoints.files import read_checkpoint, write_checkpoint
from ..checkpoints.loading import load_exactly, load_for_fine_tuning
from ..checkpoints.stored_config import to_plain
from ..config.data_setup import use_own_readers
from ..config.loading import building, is_type
from ..config.schedule import require_epochs, shorten_warm_up
from ..errors import UserError
from ..files import atomic_write, write_json
from ..models import weights  # noqa: F401 (registers hf:// for models that are not ours)
from ..registry import RUNNERS
from . import run_folder
from .console import ConsoleHook
from .curves import draw_curves
from .devices import fit_precision, on_cpu
from .loops import TrainLoop, ValLoopWithLoss
from .resuming import restore

SCORE = "coco/bbox_mAP"  # picks best.pth


@RUNNERS.register_module()
class Runner(MMEngineRunner):
    """Writes `last.pth`, `best.pth`, `metrics.json` and `curves.png` after every epoch."""

    _has_loaded: bool
    _load_from: Any
    _resume: bool

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.history: list[dict[str, float]] = []  # one row of losses and scores for each epoch
        self.validation_pending = False
        super().__init__(*args, **kwargs)
        self.console = ConsoleHook()
        self.register_hook(self.console)

    @classmethod
    def from_cfg(cls, cfg: Config) -> "Runner":
        """Build a runner that reads data with our readers."""
        # Unformatted: mmengine prints the config several times, at a second each when formatted.
        cfg = Config(copy.deepcopy(cfg)._cfg_dict, format_python_code=False)
        use_own_readers(cfg)
        # mmengine shares loggers and message hubs between runners of one name.
        cfg.setdefault("experiment_name", f"reppoints_{uuid.uuid4().hex[:8]}")
        cfg.setdefault("randomness", dict(seed=0))
        cfg.setdefault("default_hooks", {}).setdefault("checkpoint", None)
        run_folder.create(Path(cfg.work_dir))
        return super().from_cfg(cfg)

    @property
    def detector(self) -> Any:
        """The model without its wrappers."""
        model = self.model
        while is_model_wrapper(model) or isinstance(model, BaseTTAModel):
            model = model.module
        return model

    @property
    def folder(self) -> Path:
        """The work folder."""
        return Path(self.work_dir)

    @property
    def best(self) -> dict[str, float] | None:
        """The history's best row; of equal ones, the latest."""
        scored = [row for row in reversed(self.history) if SCORE in row]
        return max(scored, key=lambda row: row[SCORE], default=None)

    @dist.master_only
    def say(self, text: str) -> None:
        """Tell the user, and the log."""
        print(text, flush=True)
        self.logger.info(text)

    def build_logger(self, *args: Any, **kwargs: Any) -> logging.Logger:
        """Keep all but warnings off the screen."""
        logger = super().build_logger(*args, **kwargs)
        for handler in logger.handlers:
            if not isinstance(handler, logging.FileHandler):
                handler.setLevel(max(handler.level, logging.WARNING))
                # mmengine warns once for every parameter that the config froze on purpose.
                handler.addFilter(lambda record: "requires_grad=False" not in record.getMessage())
        return logger

    def setup_env(self, env_cfg: dict) -> None:
        """Join CPU processes through gloo."""
        if self.distributed and on_cpu() and not dist.is_distributed():
            torch.distributed.init_process_group("gloo")
        super().setup_env(env_cfg)

    def wrap_model(self, model_wrapper_cfg: dict | None, model: Any) -> Any:
        """Wrap the model for several processes, with no device numbers on a CPU."""
        if not (self.distributed and on_cpu()):
            return super().wrap_model(model_wrapper_cfg, model)
        unused = self.cfg.get("find_unused_parameters", False)
        return MMDistributedDataParallel(
            module=model, broadcast_buffers=False, find_unused_parameters=unused
        )

    @staticmethod
    def build_dataloader(dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        """Let `num_workers=0` be set alone: torch refuses it beside `persistent_workers`."""
        if isinstance(dataloader, dict) and not dataloader.get("num_workers"):
            dataloader = dict(dataloader, persistent_workers=False)
        with building("dataloader"):
            return MMEngineRunner.build_dataloader(dataloader, *args, **kwargs)

    def build_train_loop(self, loop: Any) -> Any:
        """Use the resumable loop."""
        if isinstance(loop, dict):
            require_epochs(loop)
            loop = {k: v for k, v in loop.items() if k not in ("by_epoch", "_scope_")}
            loop["type"] = TrainLoop
        return super().build_train_loop(loop)

    def build_val_loop(self, loop: Any) -> Any:
        """Use the loop that also gives losses."""
        if isinstance(loop, dict) and ("type" not in loop or is_type(loop, "ValLoop")):
            loop = dict(loop, type=ValLoopWithLoss)
        return super().build_val_loop(loop)

    def build_optim_wrapper(self, optim_wrapper: Any) -> Any:
        """Build the optimiser."""
        with building("optim_wrapper"):
            return super().build_optim_wrapper(fit_precision(optim_wrapper))

    def build_model(self, model: Any) -> Any:
        """Build the model."""
        with building("model"):
            return super().build_model(model)

    def scale_lr(self, optim_wrapper: Any, auto_scale_lr: dict | None = None) -> None:
        """Fit the learning rate to the batch size, and the warm-up to the run's length."""
        if steps := shorten_warm_up(self.param_schedulers, self.max_iters):
            self.say(f"The run has {self.max_iters} steps, so the warm-up is cut to {steps}.")
        batch = self.world_size * self.train_dataloader.batch_sampler.batch_size
        base = (auto_scale_lr or {}).get("base_batch_size", batch)
        if base == batch or auto_scale_lr is None:
            return
        if not auto_scale_lr.get("enable"):
            self.say(f"The batch is {batch}, not {base}; --auto-scale-lr would fit the rate to it.")
            return
        # Adam's step does not grow with the gradient, so its rate follows the square root.
        linear = isinstance(optim_wrapper.optimizer, torch.optim.SGD)
        factor = batch / base if linear else math.sqrt(batch / base)
        for group in optim_wrapper.param_groups:
            group["lr"] *= factor
        self.say(
            f"The batch is {batch}, not {base}, so the learning rate is scaled by {factor:.3g}."
        )

    def dump_config(self) -> None:
        """Do nothing: `train` writes the config, once it is known that the folder is its own."""

    @cached_property
    def config_text(self) -> str:
        """The resolved config as Python, without what belongs to this one launch."""
        launch = ("experiment_name", "fine_tune_from", "launcher", "resume", "work_dir")
        settings = {k: v for k, v in self.cfg._cfg_dict.items() if k not in launch}
        if self.cfg.get("resume"):
            settings["load_from"] = self.cfg.get("fine_tune_from")
        return Config(settings).pretty_text

    def train(self) -> Any:
        """Train in a folder that holds no other run."""
        source = run_folder.resume_source(self.folder, self._resume, self._load_from)
        run_folder.refuse_overwrite(self.folder, source)
        if self._resume and source is None:
            self.say(f"{self.folder} has nothing to resume, so training starts from the beginning.")
        self._resume = source is not None
        self._load_from = source or self._load_from or self.cfg.get("fine_tune_from")
        with run_folder.occupied(self.folder) if dist.is_main_process() else nullcontext():
            return super().train()

    def test(self) -> dict[str, float]:
        """Score the test set, and print the COCO table."""
        scores = super().test()
        for metric in self.test_evaluator.metrics:
            if dist.is_main_process() and getattr(metric, "table", ""):
                print(metric.table, flush=True)
        return scores

    def _init_model_weights(self) -> None:
        if self._load_from:  # the checkpoint has the backbone, so nothing is downloaded
            self.detector.backbone._is_init = True
        super()._init_model_weights()

    def load_or_resume(self) -> None:
        """Resume, fine-tune or test, as the config asks."""
        training = isinstance(self._train_loop, TrainLoop)
        classes = self._classes() if training else ()
        if self._load_from and not self._has_loaded:
            checkpoint = read_checkpoint(self._load_from)
            if training and self._resume:
                restore(self, checkpoint, classes)
            else:
                if training:
                    self.say(load_for_fine_tuning(self.detector, checkpoint, classes))
                else:
                    load_exactly(self.detector, checkpoint)
                loaded = dict(checkpoint.content, state_dict=self.detector.state_dict())
                self.call_hook("after_load_checkpoint", checkpoint=loaded)
            self._has_loaded = True
        if training and dist.is_main_process():
            with atomic_write(self.folder / run_folder.CONFIG) as file:
                file.write(self.config_text.encode())

    def _classes(self) -> tuple[str, ...]:
        classes = tuple(self.train_dataloader.dataset.metainfo["classes"])
        wanted = getattr(getattr(self.detector, "bbox_head", None), "num_classes", len(classes))
        if wanted != len(classes):
            raise UserError(
                f"The training data has {len(classes)} classes, but the config asks for {wanted}. "
                f"Set model.bbox_head.num_classes={len(classes)}, or use --data."
            )
        return classes

    def record_validation(self, scores: dict[str, float]) -> None:
        """Add scores to the history's newest row, and keep the weights if they are the best."""
        self.history[-1].update(to_plain(scores))
        self.validation_pending = False
        if self.best is self.history[-1]:
            self._save(run_folder.BEST, resumable=False)

    @dist.master_only
    def save_progress(self) -> None:
        """Write `last.pth`, and after a whole epoch the reports too."""
        self._save(run_folder.LAST, resumable=True)
        if self.iter == self.epoch * len(self.train_dataloader) and not self.validation_pending:
            self.write_reports()
            self.console.show_epoch(self)

    @dist.master_only
    def write_reports(self) -> None:
        """Write the latest scores and the curves."""
        latest = next((row for row in reversed(self.history) if SCORE in row), self.history[-1])
        best = {f"best/{key}": self.best[key] for key in ("epoch", SCORE)} if self.best else {}
        write_json(self.folder / run_folder.METRICS, latest | best, indent=2)
        draw_curves(self.history, self.folder / run_folder.CURVES)

    def _save(self, name: str, resumable: bool) -> None:
        meta = dict(epoch=self.epoch, iter=self.iter)
        self.save_checkpoint(self.work_dir, name, None, resumable, resumable, meta)

    @dist.master_only
    def save_checkpoint(
        self,
        out_dir: str,
        filename: str,
        file_client_args: dict | None = None,
        save_optimizer: bool = True,
        save_param_scheduler: bool = True,
        meta: dict | None = None,
        by_epoch: bool = True,
        backend_args: dict | None = None,
    ) -> None:
        """Write tensors and plain data only. mmengine's CheckpointHook also calls this."""
        position = dict(epoch=self.epoch + by_epoch, iter=self.iter + (not by_epoch))
        content: dict[str, Any] = dict(
            state_dict=weights_to_cpu(self.detector.state_dict()),
            meta=dict(
                position | (meta or {}),
                seed=self.seed,
                version=__version__,
                dataset_meta=dict(classes=self._classes()),
                plain_config=to_plain(self.cfg._cfg_dict),
                cfg=self.config_text,  # for mmdet's DetInferencer; this package never reads it
                history=self.history,
                steps_per_epoch=len(self.train_dataloader),
                validation_pending=self.validation_pending,
            ),
        )
        if save_optimizer:
            content["optimizer"] = self.optim_wrapper.state_dict()
        if save_param_scheduler:
            content["param_schedulers"] = [s.state_dict() for s in self.param_schedulers or []]
        self.call_hook("before_save_checkpoint", checkpoint=content)
        if not save_optimizer:
            content.pop("ema_state_dict", None)  # `state_dict` already has the averaged weights
        write_checkpoint(Path(out_dir, filename), content)
