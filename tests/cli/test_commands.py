"""The commands as a user meets them."""

import argparse
import inspect
import io
import json
import pickle
import shutil
import signal
import subprocess
import sys
from functools import partial

import pytest
from helpers import MICRO, train_command, untrained_checkpoint
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import reppoints_plugin as rp
from reppoints_plugin.cli import main, test, train
from reppoints_plugin.console import handling_signals


def run(*words):
    return main(list(map(str, words)))


def read(path):
    return json.loads(path.read_text())


@pytest.fixture(scope="module")
def scorable(shapes, checkpoint, tmp_path_factory):
    """A checkpoint with the generated set's classes, whose detections hit a few objects."""
    folder = tmp_path_factory.mktemp("scorable")
    options = [f"load_from={checkpoint}", "model.test_cfg.score_thr=0"]
    assert main(train_command(shapes, folder, options=options)) == 0
    return folder / "last.pth"


def test_help_and_import_are_quiet_and_leave_torch_alone():
    code = (
        "import sys, reppoints_plugin.cli as cli\n"
        "try: cli.main(['--help'])\n"
        "finally: assert not {'torch', 'mmdet'} & sys.modules.keys()"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.startswith("usage: reppoints")


def test_a_mistyped_path_fails_before_torch_is_imported(shapes, checkpoint, tmp_path):
    commands = [
        ["train", "nothing.py", "--data", shapes],
        ["train", MICRO, "--data", "nowhere"],
        ["train", MICRO, "--data", shapes, "--weights", "nothing.pth"],
        ["train", MICRO, "--data", shapes, "--resume", "nothing.pth"],
        ["train", MICRO],
        ["test", "nothing.pth"],
        ["test", "nothing.py", checkpoint],
        ["test", checkpoint, "--data", "nowhere"],
    ]
    code = (
        "import sys, reppoints_plugin.cli as cli\n"
        f"print(set(map(cli.main, {[list(map(str, words)) for words in commands]})))\n"
        "print('torch' in sys.modules)"
    )
    command = [sys.executable, "-c", code]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.stdout == "{2}\nFalse\n", result.stderr


@pytest.mark.parametrize(("command", "function"), [(train, rp.train), (test, rp.evaluate)])
def test_the_flags_of_a_command_are_the_keywords_of_its_function(command, function):
    parser = argparse.ArgumentParser()
    command.add_arguments(parser)
    flags, keywords = vars(parser.parse_args(["given"])), inspect.signature(function).parameters
    assert flags.keys() == keywords.keys()
    assert all(flags[name] in ("given", keywords[name].default) for name in flags)


def test_a_config_option_without_a_value_is_refused(capsys):
    with pytest.raises(SystemExit, match="2"):
        run("train", MICRO, "--cfg-options", "mosaic=0", "flip")
    assert "--cfg-options: 'flip' is not KEY=VALUE" in capsys.readouterr().err


def test_sigterm_ends_a_command_as_ctrl_c_does(monkeypatch, capsys):
    usual = signal.getsignal(signal.SIGTERM)
    monkeypatch.setattr(test, "run", lambda args: signal.raise_signal(signal.SIGTERM))
    assert run("test", "model.pth") == 143
    assert "Interrupted" in capsys.readouterr().err
    assert signal.getsignal(signal.SIGTERM) == usual


@pytest.mark.parametrize(("usual", "status"), [(signal.SIG_DFL, 129), (signal.SIG_IGN, 0)])
def test_a_hangup_interrupts_a_command_once_unless_it_is_ignored(monkeypatch, usual, status):
    def command(args):
        try:
            signal.raise_signal(signal.SIGHUP)
        finally:
            signal.raise_signal(signal.SIGHUP)
            saved.append("results")
        return 0

    saved = []
    monkeypatch.setattr(test, "run", command)
    with handling_signals(usual, signal.SIGHUP):
        assert run("test", "model.pth") == status and saved


def test_a_reader_that_stops_reading_causes_no_traceback():
    code = "from reppoints_plugin.cli import main; input(); main(['configs'])"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-u", "-c", code], **pipes) as process:
        process.stdout.close()
        process.stdin.write(b"\n")
        process.stdin.close()
        assert process.stderr.read() == b""


def test_a_name_that_the_terminal_cannot_show_is_escaped(monkeypatch):
    screen = io.TextIOWrapper(io.BytesIO(), encoding="ascii", write_through=True)
    monkeypatch.setattr(sys, "stdout", screen)
    monkeypatch.setattr(test, "run", lambda args: print("猫", end=""))
    run("test", "model.pth")
    assert (screen.buffer.getvalue(), screen.errors) == (rb"\u732b", "strict")


def test_pycocotools_alone_gives_the_reported_ap(shapes, scorable, tmp_path, capsys):
    assert run("test", scorable, "--data", shapes, "--work-dir", tmp_path) == 0
    assert "Average Precision  (AP) @[ IoU=0.50:0.95" in capsys.readouterr().out
    truth = COCO(shapes / "annotations" / "test.json")
    evaluation = COCOeval(truth, truth.loadRes(str(tmp_path / "predictions.json")), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    assert evaluation.stats[0] > 0
    assert read(tmp_path / "metrics.json")["coco/bbox_mAP"] == pytest.approx(
        evaluation.stats[0], abs=1e-6
    )
    assert len(read(tmp_path / "predictions.json")[0]["points"]) == 9


def test_a_config_a_stored_config_and_data_give_one_result(shapes, scorable, tmp_path):
    threshold = ["--cfg-options", "model.test_cfg.score_thr=0"]
    assert run("test", scorable, "--split", "val", "--work-dir", tmp_path / "a") == 0
    assert (
        run(
            "test",
            MICRO,
            scorable,
            "--data",
            shapes,
            "--split",
            "val",
            "--work-dir",
            tmp_path / "b",
            *threshold,
        )
        == 0
    )
    assert read(tmp_path / "a" / "predictions.json") == read(tmp_path / "b" / "predictions.json")
    scores = read(tmp_path / "a" / "metrics.json")
    assert scores.items() <= read(scorable.parent / "metrics.json").items()


def test_mmdets_flags_write_their_files(shapes, scorable, tmp_path):
    flags = ["--tta", "--out", tmp_path / "all.pkl", "--show-dir", tmp_path / "drawn"]
    assert run("test", scorable, "--work-dir", tmp_path, *flags) == 0
    assert len(pickle.loads((tmp_path / "all.pkl").read_bytes())) == 3
    assert len(list((tmp_path / "drawn").glob("[!.]*"))) == 3


def test_scoring_into_a_runs_folder_keeps_its_training_scores(scorable, tmp_path):
    folder = shutil.copytree(scorable.parent, tmp_path / "run")
    assert run("test", folder / "last.pth") == 0
    assert read(folder / "metrics.json") == read(scorable.parent / "metrics.json")
    assert (folder / "test_last" / "metrics.json").exists()


def test_a_plain_mmdet_config_gets_the_one_reader(shapes, finished_run, tmp_path):
    """Its validation file has a byte-order mark and other category ids, in another order."""
    labels = read(shapes / "annotations" / "val.json")
    for category in labels["categories"]:
        category["id"] = 50 - category["id"]
    for annotation in labels["annotations"]:
        annotation["category_id"] = 50 - annotation["category_id"]
    (tmp_path / "val.json").write_text(json.dumps(labels), encoding="utf-8-sig")
    options = [
        "model.bbox_head.num_classes=3",
        *(f"{role}_dataloader.dataset.data_root={shapes}" for role in ("train", "val")),
        *(f"{role}_dataloader.dataset.data_prefix.img=images" for role in ("train", "val")),
        "train_dataloader.dataset.ann_file=annotations/train.json",
        *(
            f"{key}.ann_file={tmp_path}/val.json"
            for key in ("val_dataloader.dataset", "val_evaluator")
        ),
    ]
    assert (
        run("train", MICRO, "--epochs", 2, "--work-dir", tmp_path, "--cfg-options", *options) == 0
    )
    assert read(tmp_path / "metrics.json") == read(finished_run / "metrics.json")


def test_the_caps_follow_a_crowded_image(shapes, tmp_path, capsys):
    data = shutil.copytree(shapes, tmp_path / "data")
    labels = read(data / "annotations" / "test.json")
    triangle = next(kind["id"] for kind in labels["categories"] if kind["name"] == "triangle")
    first = dict(labels["annotations"][0], category_id=triangle)
    labels["annotations"] += [
        dict(first, id=900 + i, bbox=[i % 15 * 4, i // 15 * 4, 5, 5]) for i in range(150)
    ]
    (data / "annotations" / "test.json").write_text(json.dumps(labels))
    path = untrained_checkpoint(tmp_path / "model.pth", {"model.test_cfg.nms.iou_threshold": 0.95})
    assert run("test", path, "--data", data, "--work-dir", tmp_path) == 0
    assert "maxDets=300" in capsys.readouterr().out
    assert len(read(tmp_path / "predictions.json")) > 3 * 100


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["train", "reppoints-tiny_r81"], "Did you mean reppoints-tiny_r18"),
        (
            ["train", "reppoints-moment_r50_fpn-gn_head-gn_1x_coco"],
            "data/coco/annotations/instances_train2017.json",
        ),
        (["train", MICRO, "--data", "nowhere"], "nowhere"),
        (["train", "broken.py"], "SyntaxError"),
        (["train", MICRO, "--cfg-options", "modle.neck.type=FPN"], "Did you mean model?"),
        (["train", "{checkpoint}"], "is a trained model, but a config is needed"),
        (["test", "{checkpoint}", MICRO], "is a trained model, but a config is needed"),
        (["train", MICRO, "--images", "{shapes}"], "--images works only together with --data"),
        (["train", MICRO, "--data", "{shapes}", "--cfg-options", "model.neck.type=FNP"], "FNP"),
        (["train", MICRO, "--data", "{shapes}", "--cfg-options", "model.neck.size=1"], "size"),
        (
            [
                "train",
                MICRO,
                "--data",
                "{shapes}",
                "--cfg-options",
                "optim_wrapper.optimizer.rate=1",
            ],
            "rate",
        ),
        (["train", MICRO, "--data", "{shapes}", "--work-dir", "broken.py"], "broken.py"),
        (["check", "{shapes}", "--tile", "10"], "The tile cannot be 10"),
        (["test", "missing.pth"], "missing.pth: there is no such checkpoint"),
        (["test", "{checkpoint}", "--out", "results.json"], ".pkl"),
    ],
)
def test_a_mistake_gives_one_message_and_status_2(
    shapes, checkpoint, tmp_path, monkeypatch, capsys, words, message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "broken.py").write_text("model = dict(")
    assert run(*(str(word).format(shapes=shapes, checkpoint=checkpoint) for word in words)) == 2
    error = capsys.readouterr().err
    assert error.startswith("error: ")
    assert message in error
    assert error.count("\n") == 1


@pytest.mark.parametrize("flags", [[], ["--oriented", "--device", "cpu"]])
def test_the_demo_trains_scores_and_draws(tmp_path, monkeypatch, flags):
    from reppoints_plugin.data import shapes

    small = partial(shapes.write_shapes, train=8, val=3, test=2)
    monkeypatch.setattr(shapes, "write_shapes", small)
    for _ in range(2):  # the second time, it finds its own run
        assert run("demo", "--work-dir", tmp_path, "--epochs", 1, *flags) == 0
    scores = read(tmp_path / "test_best" / "metrics.json")
    assert "coco/bbox_mAP_50" in scores and ("coco/dota_mAP_50" in scores) == bool(flags)
    assert len(list((tmp_path / "pictures").glob("[!.]*"))) == 2
