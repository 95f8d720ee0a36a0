import json
import shutil

import pytest
import torch
from engine.runs import at_call, ctrl_c, micro_with
from helpers import assert_same_weights, train_command, weights
from PIL import Image

from reppoints_plugin.checkpoints.files import read_checkpoint
from reppoints_plugin.cli import main
from reppoints_plugin.engine.train_loop import TrainLoop
from reppoints_plugin.engine.val_loop import ValLoop


@pytest.mark.parametrize(
    ("owner", "name", "call"),
    [
        (TrainLoop, "_step", 2),
        (TrainLoop, "_step", 4),
        (TrainLoop, "_step", 7),
        (ValLoop, "run", 2),
    ],
    ids=["first epoch", "an epoch's last step", "second epoch", "last validation"],
)
def test_ctrl_c_leaves_a_run_that_resumes_elsewhere_to_the_same_weights(
    shapes, finished_run, tmp_path, monkeypatch, capsys, owner, name, call
):
    at_call(monkeypatch, owner, name, call, ctrl_c)
    assert main(train_command(shapes, tmp_path / "a")) == 130
    assert "--resume" in capsys.readouterr().out
    assert read_checkpoint(tmp_path / "a" / "last.pth").meta["iter"] == (
        8 if name == "run" else call
    )
    (tmp_path / "a").rename(tmp_path / "b")
    # Workers draw the same augmentations as the main process.
    options = ["train_dataloader.num_workers=2", "train_dataloader.persistent_workers=True"]
    assert main(train_command(shapes, tmp_path / "b", "--resume", options=options)) == 0
    for file in ("last.pth", "best.pth"):
        assert_same_weights(tmp_path / "b" / file, finished_run / file)
    scores = [(folder / "metrics.json").read_text() for folder in (tmp_path / "b", finished_run)]
    assert scores[0] == scores[1]


@pytest.mark.parametrize(
    "setting",
    [
        "custom_hooks = [dict(type='EMAHook', momentum=0.3)]",
        "optim_wrapper = dict(optimizer=dict(_delete_=True, type='reppoints_plugin.Muon', lr=0.1))",
        "param_scheduler = [dict(type='OneCycleLR', eta_max=0.01, by_epoch=False)]",
        "mosaic = 0.5",
    ],
    ids=["averaged weights", "Muon", "one cycle", "mosaic"],
)
def test_other_state_resumes_exactly_too(shapes, finished_run, tmp_path, monkeypatch, setting):
    config = micro_with(tmp_path, setting)
    assert main(train_command(shapes, tmp_path / "whole", config=config)) == 0
    at_call(monkeypatch, ValLoop, "run", 1, ctrl_c)
    assert main(train_command(shapes, tmp_path / "broken", config=config)) == 130
    assert main(train_command(shapes, tmp_path / "broken", "--resume", config=config)) == 0
    assert_same_weights(tmp_path / "broken" / "last.pth", tmp_path / "whole" / "last.pth")
    key = "bbox_head.reppoints_cls_out.weight"
    assert not torch.equal(
        *(weights(f / "last.pth")[key] for f in (tmp_path / "whole", finished_run))
    )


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
        (["--resume", "--size", 96], "size changed from 128 pixels to 96 pixels"),
        (["--resume", "--no-flip"], "flipping changed"),
        (["--resume", "--cfg-options", "mosaic=1"], "fraction of mosaics changed from none to 1"),
        (["--resume", "--seed", 1], "seed changed from 0 to 1"),
        (["--resume", "--cfg-options", "auto_scale_lr.base_batch_size=8"], "scaled learning rate"),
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


def repaint(data, split):
    path = data / "images" / f"{split}_0001.png"
    Image.open(path).rotate(180).save(path)


def relabel(data, split):
    path = data / "annotations" / f"{split}.json"
    labels = json.loads(path.read_text())
    labels["annotations"].pop()
    path.write_text(json.dumps(labels))


@pytest.mark.parametrize(
    ("change", "split", "message"),
    [
        (repaint, "train", "the training images changed"),
        (relabel, "train", "the labels of the training images changed"),
        (repaint, "val", "the validation images or their labels changed"),
        (repaint, "test", ""),
    ],
)
def test_data_may_move_but_not_change(
    shapes, finished_run, tmp_path, capsys, change, split, message
):
    folder = shutil.copytree(finished_run, tmp_path / "run")
    change(shutil.copytree(shapes, tmp_path / "data"), split)
    assert main(train_command(tmp_path / "data", folder, "--resume")) == (2 if message else 0)
    assert message in capsys.readouterr().err
    assert (folder / "last.pth").read_bytes() == (finished_run / "last.pth").read_bytes()


@pytest.mark.parametrize("relabelled", [False, True])
def test_a_run_with_no_record_of_its_data_is_judged_by_its_label_file(
    shapes, finished_run, tmp_path, relabelled
):
    content = torch.load(finished_run / "last.pth")
    for key in ("trained_on", "validated_on", "epoch_losses"):
        del content["meta"][key]
    folder = tmp_path / "run"
    folder.mkdir()
    torch.save(content | {"format_version": 1}, folder / "last.pth")
    data = shutil.copytree(shapes, tmp_path / "data")
    if relabelled:
        relabel(data, "train")
    assert main(train_command(data, folder, "--resume")) == (2 if relabelled else 0)


def scoring(monkeypatch, *values):
    scores = iter(values)
    keys = "coco/bbox_mAP", "coco/score_thr"
    monkeypatch.setattr(ValLoop, "run", lambda _: dict.fromkeys(keys, next(scores)))


def test_a_stopped_run_has_the_latest_threshold_and_its_best_follows_it_to_a_new_folder(
    shapes, tmp_path, monkeypatch, capsys
):
    scoring(monkeypatch, 0.4, 0.2, 0.1, 0.1)
    at_call(monkeypatch, TrainLoop, "_step", 10, ctrl_c)
    first, second, third = (tmp_path / name for name in "abc")
    assert main(train_command(shapes, first, "--epochs", 3)) == 130
    assert read_checkpoint(first / "last.pth").settings.score_thr == 0.2
    resume = "--epochs", 3, "--resume", first / "last.pth"
    assert main(train_command(shapes, second, *resume)) == 0
    assert_same_weights(second / "best.pth", first / "best.pth")
    (first / "best.pth").unlink()
    assert main(train_command(shapes, third, *resume)) == 0
    assert "The best epoch was 1, but" in capsys.readouterr().out


def test_a_finished_run_resumes_into_a_whole_folder(shapes, finished_run, tmp_path):
    assert main(train_command(shapes, tmp_path, "--resume", finished_run / "last.pth")) == 0
    assert_same_weights(tmp_path / "last.pth", finished_run / "last.pth")


def test_other_first_weights_are_refused(shapes, finished_run, checkpoint, tmp_path, capsys):
    def train(*flags):
        return main(train_command(shapes, tmp_path, "--epochs", 1, "--resume", *flags))

    assert train("--weights", checkpoint) == train("--weights", checkpoint) == 0
    assert train("--weights", finished_run / "best.pth") == 2
    assert "--weights changed from model.pth to best.pth" in capsys.readouterr().err
    assert train("--cfg-options", "from_scratch=False") == 0
    assert str(checkpoint) in (tmp_path / "resolved_config.py").read_text()
