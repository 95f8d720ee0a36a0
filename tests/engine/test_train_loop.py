import multiprocessing
import os
import signal

import pytest
import torch
from engine.runs import at_call, ctrl_c, runner_for
from helpers import assert_same_weights, train_command, weights

from reppoints_plugin.checkpoints.files import read_checkpoint
from reppoints_plugin.cli import main
from reppoints_plugin.console import handling_signals
from reppoints_plugin.engine.loader import BatchReader
from reppoints_plugin.engine.train_loop import TrainLoop
from reppoints_plugin.engine.val_loop import ValLoop
from reppoints_plugin.errors import UserError
from reppoints_plugin.models.detector import RepPointsDetector


def test_best_holds_the_epoch_with_the_highest_ap(shapes, tmp_path, monkeypatch):
    keys = "coco/bbox_mAP", "coco/score_thr"
    scores = iter([0.1, 0.4, 0.2])
    monkeypatch.setattr(ValLoop, "run", lambda _: dict.fromkeys(keys, next(scores)))
    assert main(train_command(shapes, tmp_path, "--epochs", 3)) == 0
    epochs = [read_checkpoint(tmp_path / name).meta["epoch"] for name in ("best.pth", "last.pth")]
    assert epochs == [2, 3]
    thresholds = [
        read_checkpoint(tmp_path / name).settings.score_thr for name in ("best.pth", "last.pth")
    ]
    assert thresholds == [0.4, 0.2]


def test_another_seed_gives_other_weights(shapes, finished_run, tmp_path):
    assert main(train_command(shapes, tmp_path, "--seed", 1)) == 0
    with pytest.raises(AssertionError):
        assert_same_weights(tmp_path / "last.pth", finished_run / "last.pth")


def test_a_nan_loss_stops_the_run_and_keeps_the_good_checkpoint(
    shapes, tmp_path, monkeypatch, capsys
):
    def poison(model, *_):
        model.bbox_head.reppoints_cls_out.bias.data.fill_(torch.nan)

    at_call(monkeypatch, RepPointsDetector, "loss", 6, poison)
    assert main(train_command(shapes, tmp_path)) == 2
    message = capsys.readouterr().err
    assert "loss_cls" in message
    assert "step 6" in message
    assert "learning rate" in message
    assert read_checkpoint(tmp_path / "last.pth").meta["epoch"] == 1
    assert all(value.isfinite().all() for value in weights(tmp_path / "last.pth").values())


def test_the_loop_reads_from_the_device_only_when_it_logs(shapes, tmp_path, monkeypatch):
    options = {"train_dataloader.batch_size": 1, "default_hooks.logger.interval": 3}
    runner = runner_for(shapes, tmp_path, options, validate=False)
    weight, reads = runner.detector.backbone.conv1.weight, []
    # With a stand-in for the model, every read is the loop's, a hook's or the optimiser's.
    monkeypatch.setattr(runner.detector, "loss", lambda *_: dict(loss_a=weight.square().sum()))
    monkeypatch.setattr(runner.detector.data_preprocessor, "forward", lambda batch, _: batch)

    def count(name):
        original = getattr(torch.Tensor, name)

        def counted(*args):
            reads.append(runner.iter + 1)
            return original(*args)

        monkeypatch.setattr(torch.Tensor, name, counted)

    def start_counting(*_):
        for name in ("item", "tolist", "__bool__", "__float__", "__int__"):
            count(name)

    at_call(monkeypatch, TrainLoop, "_step", 1, start_counting)
    runner.train()
    assert [step for step in reads if step <= 8] == [3, 6, 8]
    logged = runner.message_hub.log_scalars
    assert len(logged["train/grad_norm"].data[0]) == 8
    assert logged["train/loss"].mean() == pytest.approx(runner.history[0]["train/loss"])


@pytest.mark.parametrize(("overflows", "survives"), [({2}, True), ({2, 3, 4}, False)])
def test_fp16_skips_a_step_that_overflows(shapes, tmp_path, monkeypatch, overflows, survives):
    monkeypatch.setattr("reppoints_plugin.engine.train_loop._MAX_OVERFLOWS", 2)
    options = {"optim_wrapper.type": "AmpOptimWrapper", "optim_wrapper.dtype": "float16"}
    runner = runner_for(shapes, tmp_path, options, validate=False)
    weight = runner.detector.backbone.conv1.weight

    def loss(*_):
        return dict(
            loss_a=weight.square().sum() * (torch.inf if runner.iter + 1 in overflows else 1)
        )

    monkeypatch.setattr(runner.detector, "loss", loss)
    if survives:
        runner.train()
        assert 0 < runner.history[0]["train/loss"] < torch.inf
        assert runner.optim_wrapper.loss_scaler.get_scale() == 2**15
    else:
        with pytest.raises(UserError, match="step 4"):
            runner.train()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_to_every_process_saves_the_step(shapes, tmp_path, monkeypatch, number):
    def terminate(*_):
        for process in multiprocessing.active_children():
            os.kill(process.pid, number)
        os.kill(os.getpid(), number)

    options = {"train_cfg.max_epochs": 2}
    for loader in ("train_dataloader", "val_dataloader"):
        options |= {f"{loader}.num_workers": 1, f"{loader}.persistent_workers": True}
    at_call(monkeypatch, TrainLoop, "_step", 6, terminate)
    with handling_signals(signal.SIG_DFL, number), pytest.raises(KeyboardInterrupt) as stop:
        runner_for(shapes, tmp_path, options).train()
    assert stop.value.args == (number,)
    saved = read_checkpoint(tmp_path / "last.pth")
    assert saved.meta["iter"] == 6
    assert not multiprocessing.active_children()


def test_early_stopping_says_why_and_holds_across_a_resume(shapes, tmp_path, monkeypatch, capsys):
    hook = dict(type="EarlyStoppingHook", monitor="val/loss", patience=2, min_delta=100)
    options = {"custom_hooks": [hook], "train_cfg.max_epochs": 9, "resume": True}
    at_call(monkeypatch, TrainLoop, "_step", 9, ctrl_c)
    with pytest.raises(KeyboardInterrupt):
        runner_for(shapes, tmp_path, options).train()
    for _ in range(2):
        runner = runner_for(shapes, tmp_path, options)
        runner.train()
        assert runner.epoch == 3
        assert "Stopped after epoch 3: val/loss improved by less than" in capsys.readouterr().out


def test_early_stopping_on_a_score_that_does_not_exist_is_refused(shapes, tmp_path):
    hook = dict(type="EarlyStoppingHook", monitor="mAP")
    with pytest.raises(UserError, match="monitors 'mAP'"):
        runner_for(shapes, tmp_path, {"custom_hooks": [hook]}).train()


def test_a_run_ends_on_whole_images(shapes, tmp_path, monkeypatch):
    shares = []

    def read(_, jobs):
        shares.extend({job.mosaic for job in jobs})
        return iter(())

    monkeypatch.setattr(BatchReader, "read", read)
    runner_for(shapes, tmp_path, {"mosaic": 0.5, "train_cfg.max_epochs": 10}, False).train()
    assert shares == [0.5] * 8 + [0] * 2
