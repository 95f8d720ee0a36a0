"""mmengine's runner, with less screen output, exact resuming and safe checkpoints.

Shipped configs name it as their `runner_type`, so mmdet's own scripts use it too.
"""

import copy
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from mmengine import dist
from mmengine.config import Config
from mmengine.hooks import EarlyStoppingHook
from mmengine.logging import MMLogger
from mmengine.model import revert_sync_batchnorm
from mmengine.runner import Runner as MMEngineRunner

from ..checkpoints.files import read_checkpoint, write_checkpoint
from ..checkpoints.loading import load_exactly, load_for_fine_tuning
from ..config.data_setup import use_own_readers
from ..config.loading import building
from ..config.parts import coco_datasets, coco_metrics, is_type
from ..config.pipelines import wire_pipelines
from ..config.schedule import require_epochs, shorten_warm_up
from ..config.settings import settings_of
from ..config.text import config_text
from ..config.upgrade import upgrade_config
from ..console import announce
from ..errors import UserError
from ..files import atomic_write
from ..models.compiled import compile_model
from ..ops.onednn import widen_single_columns
from ..registry import RUNNERS
from ..settings import Settings
from . import logs, optim, processes, resuming, run_folder
from .history import Row, best_row
from .loader import loader_for_device
from .tiling import train_on_tiles
from .train_loop import TrainLoop
from .val_loop import TestLoop, ValLoop


@RUNNERS.register_module()
class Runner(MMEngineRunner):
    """Writes `last.pth`, `best.pth`, `metrics.json` and `curves.png` after every epoch."""

    provenance: dict[str, Any]  # of the data, in the first process once training starts
    _has_loaded: bool
    _hooks: list
    _load_from: Any
    _resume: bool

    def __init__(self, model: Any, work_dir: str, cfg: Config, **arguments: Any) -> None:
        self.folder = Path(work_dir).absolute()
        self.device = processes.join(cfg)
        self.settings = settings_of(cfg)
        self.history: list[Row] = []
        parts = _own_parts(arguments, self.settings, self.device)
        # The config is logged and stored, without its labels.
        for role in ("train", "val", "test"):
            for reader in coco_datasets(cfg, role) + coco_metrics(cfg, role):
                reader.pop("split", None)
        try:
            with run_folder.explaining_errors(self.folder):
                super().__init__(model, work_dir, cfg=cfg, **parts)
        except BaseException:
            logs.release(self)
            raise

    @classmethod
    def from_cfg(cls, cfg: Config) -> "Runner":
        """Build a runner that reads data with our readers. `cfg` is not changed."""
        cfg = copy.deepcopy(cfg)
        upgrade_config(cfg)
        wire_pipelines(cfg)
        # Unformatted: mmengine prints the config several times, at a second each when formatted.
        cfg = Config(cfg._cfg_dict, format_python_code=False)
        use_own_readers(cfg)
        cfg.setdefault("randomness", dict(seed=0))
        return super().from_cfg(cfg)

    @property
    def detector(self) -> Any:
        """The model without its wrappers."""
        model = self.model
        while hasattr(model, "module"):
            model = model.module
        return model

    @property
    def best(self) -> Row | None:
        """The history's row with the highest AP."""
        return best_row(self.history)

    @cached_property
    def classes(self) -> tuple[str, ...]:
        """The names of the training set's classes."""
        classes = tuple(self.train_dataloader.dataset.metainfo["classes"])
        wanted = getattr(getattr(self.detector, "bbox_head", None), "num_classes", len(classes))
        if wanted != len(classes):
            raise UserError(
                f"The training data has {len(classes)} classes, but the config asks for {wanted}. "
                f"Set model.bbox_head.num_classes={len(classes)}, or use --data."
            )
        return classes

    @cached_property
    def config_text(self) -> str:
        """The resolved config as Python, without the settings of this launch, such as `device`."""
        launch = ("device", "fine_tune_from", "launcher", "resume", "work_dir")
        settings = {k: v for k, v in self.cfg._cfg_dict.items() if k not in launch}
        if self.cfg.get("resume"):
            settings["load_from"] = self.cfg.get("fine_tune_from")
        return config_text(settings)

    def train(self) -> Any:
        """Train in a folder that holds no other run."""
        with self._running() as stack:
            source = run_folder.resume_source(self.folder, self._resume, self._load_from)
            if all(processes.anywhere(source is None, source is not None)):
                raise UserError(
                    f"{self.folder}: only some machines have last.pth in this folder. Copy it from "
                    "the first machine to the others."
                )
            run_folder.refuse_overwrite(self.folder, source)
            if self.rank == 0:
                stack.enter_context(run_folder.occupied(self.folder, source))
            if self._resume and source is None:
                self.say(
                    f"{self.folder} has nothing to resume, so training starts from the beginning."
                )
            self._resume = source is not None
            self._load_from = source or self._load_from or self.cfg.get("fine_tune_from")
            model = super().train()
            for metric in self.val_evaluator.metrics if self.val_loop else []:
                for note in getattr(metric, "notes", []):
                    self.say(note)
        return model

    def test(self) -> dict[str, float]:
        """Score the test set, and print the COCO table."""
        self._hooks = [hook for hook in self._hooks if not isinstance(hook, EarlyStoppingHook)]
        with self._running():
            self._maybe_compile("test_step")
            scores = super().test()
        announce(*(getattr(metric, "table", "") for metric in self.test_evaluator.metrics))
        return scores

    @dist.master_only
    def say(self, text: str) -> None:
        """Print `text`, and write it to the log."""
        print(text, flush=True)
        self.logger.info(text)

    def save(self, name: str) -> None:
        """Write `last.pth`, with all that resuming needs, or `best.pth`, with the weights."""
        resumable, position = name == run_folder.LAST, dict(epoch=self.epoch, iter=self.iter)
        self.save_checkpoint(self.work_dir, name, None, resumable, resumable, position)

    @contextmanager
    def _running(self) -> Iterator[ExitStack]:
        """Make this run the current one. Stop its workers and close its log at the end."""
        with run_folder.explaining_errors(self.folder), ExitStack() as stack:
            logs.make_current(self)
            stack.callback(logs.release, self)
            stack.callback(self._stop_workers)
            if self.device.type == "cuda":
                stack.enter_context(torch.cuda.device(self.device))
            yield stack

    def _stop_workers(self) -> None:
        for loop in (self._train_loop, self._val_loop, self._test_loop):
            if isinstance(loop, TrainLoop | ValLoop):
                loop.reader.close()

    # mmengine calls the methods below. The first five only add a message for an invalid setting.

    build_model = building("model")(MMEngineRunner.build_model)
    build_dataloader = staticmethod(building("dataloader")(MMEngineRunner.build_dataloader))
    build_param_scheduler = building("param_scheduler")(MMEngineRunner.build_param_scheduler)
    build_train_loop = building("train_cfg")(MMEngineRunner.build_train_loop)
    register_hook = building("hook")(MMEngineRunner.register_hook)

    def build_logger(self, log_level: int | str = "INFO", *_: Any, **__: Any) -> MMLogger:
        """Build a logger that prints only warnings to the screen."""
        path = Path(self.log_dir, f"{self.timestamp}.log")
        return logs.make_logger(self.experiment_name, path, log_level)

    def build_visualizer(self, visualizer: Any = None) -> Any:
        """Build the visualiser, with its backends."""
        return logs.hiding_secrets(super().build_visualizer(visualizer))

    def wrap_model(self, model_wrapper_cfg: dict | None, model: Any) -> Any:
        """Put the model on our device, and wrap it for several processes."""
        model.to(self.device)
        widen_single_columns(model)
        for module in model.modules():
            if hasattr(module, "_non_blocking") and self.device.type == "cuda":
                module._non_blocking = True  # a data preprocessor's copies to the device
        if not self.distributed:
            return revert_sync_batchnorm(model)
        if self.device.type == "cpu":
            return processes.wrap_on_cpus(model, self.cfg)
        return super().wrap_model(model_wrapper_cfg, model)

    def build_optim_wrapper(self, optim_wrapper: Any) -> Any:
        """Build the optimiser."""
        with building("optim_wrapper"):
            return super().build_optim_wrapper(optim.for_device(optim_wrapper, self.device))

    def scale_lr(self, optim_wrapper: Any, auto_scale_lr: dict | None = None) -> None:
        """Fit the learning rate to the batch size, and the warm-up to the run's length."""
        if steps := shorten_warm_up(self.param_schedulers, self.max_iters):
            self.say(f"The warm-up is cut to {steps} steps, as the run has only {self.max_iters}.")
        batch = self.world_size * self.train_dataloader.batch_sampler.batch_size
        if notice := optim.fit_rate(
            optim_wrapper, self.param_schedulers, auto_scale_lr or {}, batch
        ):
            self.say(notice)

    def dump_config(self) -> None:
        """Do nothing. The config is written later, after the folder has been checked."""

    def _init_model_weights(self) -> None:
        if self._load_from:  # the checkpoint has the backbone, so nothing is downloaded
            self.detector.backbone._is_init = True
        super()._init_model_weights()

    def _maybe_compile(self, target: str) -> None:
        """Compile only the model. mmengine would also trace the optimiser, and fail there."""
        setting = self.cfg.get("compile")
        if setting not in (None, False):
            compile_model(self.detector, **({} if setting is True else setting))

    def load_or_resume(self) -> None:
        """Resume, fine-tune or test, as the config asks."""
        training = isinstance(self._train_loop, TrainLoop)
        classes = self.classes if training else ()
        loading = self._load_from and not self._has_loaded
        checkpoint = read_checkpoint(self._load_from) if loading else None
        if training and self.rank == 0:
            self.provenance = resuming.provenance(self, checkpoint)
        if checkpoint is not None:
            if training and self._resume:
                resuming.restore(self, checkpoint)
            else:
                if training:
                    self.say(load_for_fine_tuning(self.detector, checkpoint, classes, self.cfg))
                else:
                    load_exactly(self.detector, checkpoint, self.cfg)
                loaded = dict(checkpoint.content, state_dict=self.detector.state_dict())
                self.call_hook("after_load_checkpoint", checkpoint=loaded)
            self._has_loaded = True
        if training and self.rank == 0:
            with atomic_write(self.folder / run_folder.CONFIG, run_folder.OWNER) as file:
                file.write(self.config_text.encode())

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
        position = dict(epoch=self.epoch + by_epoch, iter=self.iter + (not by_epoch)) | (meta or {})
        content = resuming.snapshot(self, position, save_optimizer, save_param_scheduler)
        write_checkpoint(Path(out_dir, filename), content, run_folder.OWNER)


def _own_parts(
    arguments: dict[str, Any], settings: Settings, device: torch.device
) -> dict[str, Any]:
    """Put our loops and hook among mmengine's arguments. The config keeps mmengine's names."""
    own = dict(arguments)
    for key in [key for key in own if key.endswith(("_dataloader", "_evaluator"))]:
        own[key] = copy.deepcopy(own[key])
    if settings.tile and own.get("train_dataloader"):
        train_on_tiles(own, settings.tile)
    if isinstance(loop := own.get("train_cfg"), dict):
        require_epochs(loop)
        if loop.get("val_interval", 1) < 1:
            raise UserError("train_cfg.val_interval is a number of epochs. Set it to 1 or more.")
        own["train_cfg"] = {k: v for k, v in loop.items() if k != "by_epoch"} | dict(type=TrainLoop)
    for key, kind in (("val_cfg", ValLoop), ("test_cfg", TestLoop)):
        loop = own.get(key)
        if isinstance(loop, dict) and ("type" not in loop or is_type(loop, kind.__name__)):
            own[key] = dict(loop, type=kind)
        elif loop and settings.tile:
            raise UserError(
                f"Tiles need the default loop. Remove the type {loop['type']} from {key}."
            )
    for key in ("train_dataloader", "val_dataloader", "test_dataloader"):
        own[key] = loader_for_device(own.get(key), device)
    hooks = own.get("default_hooks") or {}
    own["default_hooks"] = {"checkpoint": None, **hooks, "runtime_info": logs.InfoHook()}
    # mmengine shares a logger, a message hub or a visualiser between runners that give one name.
    own["experiment_name"] = f"{own.get('experiment_name') or 'reppoints'}_{uuid.uuid4().hex[:8]}"
    if isinstance(own.get("visualizer"), dict):
        own["visualizer"] = dict(own["visualizer"], name=own["experiment_name"])
    return own
