import copy
import json
import logging
import re
import signal
from pathlib import Path

import pytest
import torch
from engine.runs import at_call, ctrl_c, needs_gpu, runner_for, shapes_config
from helpers import assert_same_weights, train_command, weights
from mmengine.logging import MessageHub, MMLogger
from mmengine.visualization import Visualizer
from PIL import Image

from reppoints_plugin.checkpoints.files import read_checkpoint
from reppoints_plugin.cli import main
from reppoints_plugin.config.loading import load_config
from reppoints_plugin.engine.runner import Runner
from reppoints_plugin.engine.train_loop import TrainLoop
from reppoints_plugin.errors import UserError


def test_a_run_writes_its_files_and_keeps_the_config_off_the_screen(shapes, tmp_path, capsys):
    assert main(train_command(shapes, tmp_path)) == 0
    screen = capsys.readouterr().out
    for name in ("last.pth", "best.pth", "metrics.json", "curves.png", "resolved_config.py"):
        assert (tmp_path / name).stat().st_size > 0
        assert name in screen
    assert "val loss" in screen
    assert "FocalLoss" not in screen
    assert len(screen.splitlines()) < 20
    scores = json.loads((tmp_path / "metrics.json").read_text())
    assert scores["epoch"] == 2
    assert 0 < scores["val/loss"] < 3 * scores["train/loss"]
    assert {"coco/bbox_mAP", "coco/bbox_mAP_50", "coco/AP/star"} <= scores.keys()
    assert load_config(tmp_path / "resolved_config.py").model.bbox_head.num_classes == 3


def test_tensorboard_works_from_the_config(shapes, tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    options = [
        "visualizer.vis_backends.0.type=TensorboardVisBackend",
    ]
    assert main(train_command(shapes, tmp_path, "--epochs", 1, options=options)) == 0
    (log,) = tmp_path.glob("*/vis_data/events.*")
    tags = events.EventAccumulator(str(log)).Reload().Tags()["scalars"]
    assert {"loss", "val/loss", "coco/bbox_mAP"} <= set(tags)


def test_fine_tuning_starts_from_the_weights_and_says_so(shapes, checkpoint, tmp_path, capsys):
    options = {"load_from": str(checkpoint), "optim_wrapper.optimizer.lr": 0}
    runner_for(shapes, tmp_path, options, validate=False).train()
    assert f"Fine-tuning from {checkpoint}" in capsys.readouterr().out
    assert read_checkpoint(tmp_path / "last.pth").trained_on.images == 8
    before, after = weights(checkpoint), weights(tmp_path / "last.pth")
    for key in ("backbone.conv1.weight", "bbox_head.reppoints_cls_conv.weight"):
        assert torch.equal(before[key], after[key])


def process_state(folder):
    root = logging.getLogger()
    return dict(
        logging=(root.level, list(root.handlers)),
        shared=[list(kind._instance_dict) for kind in (MMLogger, MessageHub, Visualizer)],
        signals=[signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        files=[fd for fd in Path("/proc/self/fd").glob("*") if folder in fd.resolve().parents],
    )


def test_two_runs_leave_the_process_and_their_config_as_they_were(shapes, finished_run, tmp_path):
    config = load_config(finished_run / "resolved_config.py", {"train_cfg.max_epochs": 1})
    MMLogger.get_current_instance()  # the first call makes a default one
    before = process_state(tmp_path)
    for name in ("first", "second"):
        config.work_dir = str(tmp_path / name)
        given = copy.deepcopy(config.to_dict())
        runner = Runner.from_cfg(config)
        runner.train()
        runner.say("Ende: 猫")
        assert process_state(tmp_path) == before
        assert config.to_dict() == given
        (scalars,) = (tmp_path / name).glob("*/vis_data/scalars.json")
        assert len(scalars.read_text().splitlines()) == 2  # training's and validation's
        assert "Ende: 猫" in Path(runner.logger.log_file).read_text(encoding="utf-8")
    assert_same_weights(tmp_path / "first" / "last.pth", tmp_path / "second" / "last.pth")
    config.model.type = "Unknown"
    with pytest.raises(UserError):
        Runner.from_cfg(config)
    assert process_state(tmp_path) == before


def test_pascal_voc_data_gives_a_best_checkpoint_and_prints_its_ap(shapes, tmp_path, capsys):
    root = tmp_path / "VOC2012"
    (root / "Annotations").mkdir(parents=True)
    (root / "JPEGImages").mkdir()
    (root / "ids.txt").write_text("a\n")
    Image.new("RGB", (96, 96)).save(root / "JPEGImages" / "a.jpg")
    corners = "<xmin>9</xmin><ymin>9</ymin><xmax>60</xmax><ymax>70</ymax>"
    (root / "Annotations" / "a.xml").write_text(
        f"<annotation><object><name>b</name><bndbox>{corners}</bndbox></object></annotation>"
    )
    config = shapes_config(shapes, tmp_path / "run")
    for loader in (config.train_dataloader, config.val_dataloader):
        loader.dataset = dict(
            type="XMLDataset",
            metainfo=dict(classes=("a", "b", "c")),
            ann_file=str(root / "ids.txt"),
            data_prefix=dict(sub_data_root=str(root)),
            pipeline=loader.dataset.pipeline,
        )
    config.val_evaluator = dict(type="VOCMetric", metric="mAP", eval_mode="area")
    Runner.from_cfg(config).train()
    assert (tmp_path / "run" / "best.pth").exists()
    assert "  AP 0.000  AP50 0.000" in capsys.readouterr().out
    assert "best/pascal_voc/mAP" in json.loads((tmp_path / "run" / "metrics.json").read_text())


@pytest.mark.parametrize("depth", [18, 50])
def test_efficient_conv_bn_eval_changes_no_loss(shapes, tmp_path, depth):
    losses = []
    for modules in (None, "backbone"):
        options = {"model.backbone.depth": depth, "model.backbone.norm_eval": True}
        options |= {"efficient_conv_bn_eval": modules, "train_dataloader.batch_size": 8}
        runner = runner_for(shapes, tmp_path / str(modules), options, validate=False)
        runner.train()
        losses.append(runner.history[0]["train/loss"])
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)


def test_compile_reaches_the_model_and_not_the_optimiser(shapes, tmp_path, monkeypatch):
    calls = []

    def compile_(function, **options):
        def compiled(*args, **kwargs):
            result = function(*args, **kwargs)
            calls.append((options["backend"], runner.optim_wrapper.inner_count))
            return result

        return compiled

    monkeypatch.setattr(torch, "compile", compile_)
    options = {"compile": dict(backend="eager"), "train_dataloader.batch_size": 8}
    runner = runner_for(shapes, tmp_path, options, validate=False)
    names = list(runner.detector.state_dict())
    runner.train()
    assert set(calls) == {("eager", 0)}  # it returned before the one update
    assert list(weights(tmp_path / "last.pth")) == names


def test_apples_gpu_is_not_picked_though_mmengine_would(shapes, tmp_path, monkeypatch):
    monkeypatch.setattr("mmengine.device.utils.DEVICE", "mps")
    runner = runner_for(shapes, tmp_path, {"device": None})
    runner.val()
    assert next(runner.model.parameters()).device.type in ("cpu", "cuda")


def test_scoring_ignores_early_stopping(shapes, checkpoint, tmp_path):
    hook = dict(type="EarlyStoppingHook", monitor="val/loss")
    config = shapes_config(shapes, tmp_path, {"custom_hooks": [hook], "load_from": str(checkpoint)})
    config.train_cfg = config.train_dataloader = config.optim_wrapper = config.param_scheduler = (
        None
    )
    assert "coco/bbox_mAP" in Runner.from_cfg(config).test()


@needs_gpu
@pytest.mark.parametrize("wrapper", ["OptimWrapper", "AmpOptimWrapper"])
def test_a_gpu_gets_pinned_batches_and_resumes_on_a_cpu(shapes, tmp_path, monkeypatch, wrapper):
    pinned = []
    at_call(
        monkeypatch, TrainLoop, "_step", 2, lambda *a: pinned.append(a[2]["inputs"][0].is_pinned())
    )
    at_call(monkeypatch, TrainLoop, "_step", 6, ctrl_c)
    options = {"optim_wrapper.type": wrapper, "train_cfg.max_epochs": 2, "resume": True}
    with pytest.raises(KeyboardInterrupt):
        runner_for(shapes, tmp_path, options | {"device": "cuda"}).train()
    assert pinned == [True]
    runner = runner_for(shapes, tmp_path, options | {"device": "cpu"})
    runner.train()
    assert [row["epoch"] for row in runner.history] == [1, 2]


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("train_cfg.val_interval=0", "Set it to 1 or more"),
        ("randomness.seed=-1", "randomness.seed cannot be -1"),
        ("optim_wrapper.optimizer.lr=fast", "learning rate cannot be 'fast'"),
        ("custom_hooks=EMAHook", "list of dicts"),
        ("custom_hooks=[EMAHook]", "list of dicts"),
        ("mosaic=50", "from 0 to 1"),
        ("train_cfg.max_epoch=3", "train_cfg cannot be built.*max_epoch"),
        ("param_scheduler.0.type=Nope", "param_scheduler cannot be built: Nope"),
        ("default_hooks.logger.type=Nope", "hook cannot be built: Nope"),
    ],
)
def test_a_mistake_in_the_loop_a_schedule_or_a_hook_is_one_message(
    shapes, tmp_path, capsys, option, message
):
    assert main(train_command(shapes, tmp_path, options=[option])) == 2
    assert re.search(message, capsys.readouterr().err)


def test_amp_on_a_cpu_gives_the_right_gradient_where_a_map_is_one_cell_wide(shapes, tmp_path):
    # At 64 pixels, the neck's last layer reads such a map.
    layer, gradients = runner_for(shapes, tmp_path).detector.neck.fpn_convs[-1].conv, []
    maps, widths = torch.randn(4, layer.in_channels, 3, 1), []
    layer.register_forward_hook(lambda _, inputs, __: widths.append(inputs[0].shape[-1]))
    for amp in (False, True):
        with torch.autocast("cpu", torch.bfloat16, enabled=amp):
            loss = layer(maps).float().square().sum()
        gradients += torch.autograd.grad(loss, layer.weight)
    assert (gradients[1] - gradients[0]).norm() < 0.02 * gradients[0].norm()
    assert widths == [1, 2]  # not every CPU shows the fault
