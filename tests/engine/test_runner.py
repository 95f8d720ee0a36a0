"""Whole runs of the micro model: what they write, and what they survive."""

import errno
import json
import os
import shutil
import signal

import pytest
import torch
from helpers import MICRO, assert_same_weights, train_command, weights

from reppoints_plugin.checkpoints.files import read_checkpoint
from reppoints_plugin.cli import main
from reppoints_plugin.config.loading import load_config
from reppoints_plugin.engine.loops import TrainLoop, ValLoopWithLoss
from reppoints_plugin.engine.run_folder import occupied
from reppoints_plugin.models.detector import RepPointsDetector


def at_call(monkeypatch, owner, name, number, action):
    """Run `action` before the given call of a function, counting from 1."""
    original, calls = getattr(owner, name), []

    def counted(*args, **kwargs):
        calls.append(None)
        if len(calls) == number:
            action(*args)
        return original(*args, **kwargs)

    monkeypatch.setattr(owner, name, counted)


@pytest.fixture(autouse=True)
def interruptible():
    """A process that was started in the background ignores Ctrl-C."""
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, usual)


def ctrl_c(*_):
    os.kill(os.getpid(), signal.SIGINT)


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


def test_best_holds_the_epoch_with_the_highest_ap(shapes, tmp_path, monkeypatch):
    scores = iter([0.1, 0.4, 0.2])
    monkeypatch.setattr(ValLoopWithLoss, "run", lambda _: {"coco/bbox_mAP": next(scores)})
    assert main(train_command(shapes, tmp_path, "--epochs", 3)) == 0
    epochs = [read_checkpoint(tmp_path / name).meta["epoch"] for name in ("best.pth", "last.pth")]
    assert epochs == [2, 3]


def test_the_validation_loss_does_not_depend_on_where_labels_are_loaded(
    shapes, finished_run, tmp_path
):
    config = tmp_path / "early.py"
    config.write_text(
        f"_base_ = {str(MICRO)!r}\nval_dataloader = _base_.val_dataloader\n"
        "val_dataloader.dataset.pipeline.insert(1, val_dataloader.dataset.pipeline.pop(2))"
    )
    assert main(train_command(shapes, tmp_path, config=config)) == 0
    losses = [
        json.loads((f / "metrics.json").read_text())["val/loss"] for f in (finished_run, tmp_path)
    ]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)


@pytest.mark.parametrize(
    ("owner", "name", "call"),
    [
        (TrainLoop, "_step", 2),
        (TrainLoop, "_step", 4),
        (TrainLoop, "_step", 7),
        (ValLoopWithLoss, "run_iter", 8),
    ],
    ids=["first epoch", "an epoch's last step", "second epoch", "last validation"],
)
def test_ctrl_c_leaves_a_run_that_resumes_elsewhere_to_the_same_weights(
    shapes, finished_run, tmp_path, monkeypatch, capsys, owner, name, call
):
    at_call(monkeypatch, owner, name, call, ctrl_c)
    assert main(train_command(shapes, tmp_path / "a")) == 130
    assert "--resume" in capsys.readouterr().out
    assert read_checkpoint(tmp_path / "a" / "last.pth").meta["iter"] == call
    (tmp_path / "a").rename(tmp_path / "b")
    # Workers draw the same augmentations as the main process.
    options = ["train_dataloader.num_workers=2"]
    assert main(train_command(shapes, tmp_path / "b", "--resume", options=options)) == 0
    for file in ("last.pth", "best.pth"):
        assert_same_weights(tmp_path / "b" / file, finished_run / file)


@pytest.mark.parametrize(
    "setting",
    [
        "custom_hooks = [dict(type='EMAHook', momentum=0.3)]",
        "optim_wrapper = dict(optimizer=dict(_delete_=True, type='reppoints_plugin.Muon', lr=0.1))",
    ],
    ids=["averaged weights", "Muon"],
)
def test_other_state_resumes_exactly_too(shapes, finished_run, tmp_path, monkeypatch, setting):
    config = tmp_path / "other.py"
    config.write_text(f"_base_ = {str(MICRO)!r}\n{setting}")
    assert main(train_command(shapes, tmp_path / "whole", config=config)) == 0
    at_call(monkeypatch, ValLoopWithLoss, "run_iter", 2, ctrl_c)
    assert main(train_command(shapes, tmp_path / "broken", config=config)) == 130
    assert main(train_command(shapes, tmp_path / "broken", "--resume", config=config)) == 0
    assert_same_weights(tmp_path / "broken" / "last.pth", tmp_path / "whole" / "last.pth")
    key = "bbox_head.reppoints_cls_out.weight"
    assert not torch.equal(
        *(weights(f / "last.pth")[key] for f in (tmp_path / "whole", finished_run))
    )


def test_another_seed_gives_other_weights(shapes, finished_run, tmp_path):
    assert main(train_command(shapes, tmp_path, "--seed", 1)) == 0
    with pytest.raises(AssertionError):
        assert_same_weights(tmp_path / "last.pth", finished_run / "last.pth")


def test_resume_with_nothing_to_resume_says_so(shapes, tmp_path, capsys):
    assert main(train_command(shapes, tmp_path, "--resume", "--epochs", 1)) == 0
    assert "nothing to resume" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "--resume"),
        (["--resume", "--epochs", 3], "epochs changed from 2 to 3"),
        (["--resume", "--cfg-options", "train_dataloader.batch_size=4"], "from 4 to 2"),
        (["--resume", "--cfg-options", "optim_wrapper.optimizer.lr=0.5"], "optimiser changed"),
        (["--resume", "{folder}/best.pth"], "weights only"),
        (["--resume", "{other}/last.pth"], "already holds a run"),
    ],
)
def test_a_run_is_never_overwritten(shapes, finished_run, tmp_path, capsys, flags, message):
    folder = shutil.copytree(finished_run, tmp_path / "run")
    flags = [str(flag).format(folder=folder, other=finished_run) for flag in flags]
    assert main(train_command(shapes, folder, *flags)) == 2
    assert message in capsys.readouterr().err
    for name in ("last.pth", "best.pth", "resolved_config.py"):
        assert (folder / name).read_bytes() == (finished_run / name).read_bytes()


def test_resume_does_not_start_over_on_top_of_a_lone_best(shapes, finished_run, tmp_path):
    shutil.copy(finished_run / "best.pth", tmp_path)
    assert main(train_command(shapes, tmp_path, "--resume", "--seed", 1)) == 2
    assert_same_weights(tmp_path / "best.pth", finished_run / "best.pth")


def test_two_runs_cannot_share_a_folder(shapes, tmp_path, capsys):
    with occupied(tmp_path):
        assert main(train_command(shapes, tmp_path)) == 2
    assert "another run" in capsys.readouterr().err


def test_a_nan_loss_stops_the_run_and_keeps_the_good_checkpoint(
    shapes, tmp_path, monkeypatch, capsys
):
    def poison(model, *_):
        model.bbox_head.reppoints_cls_out.bias.data.fill_(torch.nan)

    at_call(monkeypatch, RepPointsDetector, "loss", 6, poison)
    assert main(train_command(shapes, tmp_path)) == 2
    message = capsys.readouterr().err
    assert "loss_cls" in message
    assert "learning rate" in message
    assert read_checkpoint(tmp_path / "last.pth").meta["epoch"] == 1
    assert all(value.isfinite().all() for value in weights(tmp_path / "last.pth").values())


def test_a_full_disk_keeps_the_last_checkpoint(shapes, finished_run, tmp_path, monkeypatch, capsys):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def fill_disk(*_):
        monkeypatch.setattr(os, "fsync", fail)

    at_call(monkeypatch, TrainLoop, "_step", 6, fill_disk)
    assert main(train_command(shapes, tmp_path)) == 2
    assert "No space left" in capsys.readouterr().err
    assert not list(tmp_path.glob(".*.partial"))
    monkeypatch.undo()
    assert main(train_command(shapes, tmp_path, "--resume")) == 0
    assert_same_weights(tmp_path / "last.pth", finished_run / "last.pth")


@pytest.mark.parametrize(("optimiser", "factor"), [("SGD", 1 / 4), ("AdamW", 1 / 2)])
def test_the_rate_follows_the_batch_and_the_warm_up_the_run(shapes, tmp_path, optimiser, factor):
    config = tmp_path / "config.py"
    config.write_text(
        f"_base_ = {str(MICRO)!r}\nauto_scale_lr = dict(base_batch_size=8)\n"
        f"optim_wrapper = dict(optimizer=dict(_delete_=True, type='{optimiser}', lr=0.01))\n"
        "param_scheduler = [dict(type='LinearLR', start_factor=0.001, by_epoch=False, end=500)]"
    )
    assert main(train_command(shapes, tmp_path, "--epochs", 1, config=config)) == 0
    groups = read_checkpoint(tmp_path / "last.pth").content["optimizer"]["param_groups"]
    assert groups[-1]["lr"] == pytest.approx(0.01 * factor)


def test_amp_on_a_cpu_is_bf16(shapes, tmp_path, monkeypatch):
    monkeypatch.setattr("reppoints_plugin.engine.devices.on_cpu", lambda: True)
    seen = []
    at_call(
        monkeypatch,
        RepPointsDetector,
        "loss",
        1,
        lambda *_: seen.append((torch.ones(1, 1) @ torch.ones(1, 1)).dtype),
    )
    assert main(train_command(shapes, tmp_path, "--amp", "--epochs", 1)) == 0
    assert seen == [torch.bfloat16]


def test_tensorboard_works_from_the_config(shapes, tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    options = [
        "visualizer.vis_backends.0.type=TensorboardVisBackend",
        f"visualizer.name={tmp_path.name}",
    ]
    assert main(train_command(shapes, tmp_path, "--epochs", 1, options=options)) == 0
    (log,) = tmp_path.glob("*/vis_data/events.*")
    tags = events.EventAccumulator(str(log)).Reload().Tags()["scalars"]
    assert {"loss", "val/loss", "coco/bbox_mAP"} <= set(tags)


def test_fine_tuning_replaces_the_class_layer_and_says_so(shapes, checkpoint, tmp_path, capsys):
    options = [f"load_from={checkpoint}", "optim_wrapper.optimizer.lr=0"]
    assert main(train_command(shapes, tmp_path, "--epochs", 1, options=options)) == 0
    assert "class layer is replaced" in capsys.readouterr().out
    before, after = weights(checkpoint), weights(tmp_path / "last.pth")
    for key in ("backbone.conv1.weight", "bbox_head.reppoints_cls_conv.weight"):
        assert torch.equal(before[key], after[key])
    assert after["bbox_head.reppoints_cls_out.bias"].sigmoid().tolist() == pytest.approx([0.01] * 3)
