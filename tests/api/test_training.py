import copy
import json
import logging
import shutil
import warnings

import pytest
import torch
from helpers import MICRO, assert_same_weights, train_command
from mmdet.registry import TRANSFORMS
from mmengine.config import Config
from PIL import Image

import reppoints_plugin as rp
from reppoints_plugin.checkpoints.files import read_checkpoint
from reppoints_plugin.cli import main
from reppoints_plugin.config.loading import load_config


def process_state():
    root = logging.getLogger()
    return list(root.handlers), root.level, root.manager.disable, list(warnings.filters)


def test_the_function_repeats_the_command_and_changes_nothing_of_the_callers(
    shapes, finished_run, tmp_path
):
    config, options = Config.fromfile(MICRO), {"custom_hooks": [dict(type="NumClassCheckHook")]}
    before = copy.deepcopy((config.to_dict(), options)), process_state()
    run = rp.train(config, shapes, epochs=2, work_dir=tmp_path, cfg_options=options)
    assert ((config.to_dict(), options), process_state()) == before
    assert_same_weights(run.last, finished_run / "last.pth")
    assert run.best == tmp_path / "best.pth"
    assert run.metrics == json.loads((tmp_path / "metrics.json").read_bytes())
    assert [row["epoch"] for row in run.history] == [1, 2]
    assert run.log.is_file()


def test_an_inserted_transform_sees_the_size_and_a_switched_pipeline_runs(shapes, tmp_path, capsys):
    seen = []

    @TRANSFORMS.register_module(force=True)
    class Spy:
        def __init__(self, tag):
            self.tag = tag

        def __call__(self, results):
            seen.append((self.tag, max(results["img"].shape[:2])))
            return results

    (tmp_path / "mine.py").write_text(
        f"_base_ = {str(MICRO)!r}\n"
        "train_pipeline = list(_base_.train_pipeline)\n"
        "train_pipeline.insert(3, dict(type='Spy', tag='first'))\n"
        "late = [dict(s, tag='late') if 'tag' in s else s for s in train_pipeline]\n"
        "custom_hooks = [dict(type='PipelineSwitchHook', switch_epoch=10, switch_pipeline=late)]"
    )
    run = rp.train(tmp_path / "mine.py", shapes, epochs=2, size=64, batch_size=8, work_dir=tmp_path)
    assert seen == [("first", 64)] * 8 + [("late", 64)] * 8
    assert torch.load(run.last, weights_only=True)["meta"]["iter"] == 2
    assert "Size: 64 pixels. Batch: 8. Augmentation: Spy, RandomFlip" in capsys.readouterr().out
    resolved = load_config(tmp_path / "resolved_config.py")
    assert resolved.train_pipeline == resolved.train_dataloader.dataset.pipeline
    assert resolved.custom_hooks[0].switch_pipeline[0].type == "reppoints_plugin.LoadImageFromFile"


def test_mirrored_names_turn_flips_off_and_odd_names_stay_text(shapes, tmp_path, capsys):
    data = shutil.copytree(shapes, tmp_path / "data")
    names = ("turn left", "turn right", "{{$HOME:x}}")
    for path in (data / "annotations").glob("*.json"):
        labels = json.loads(path.read_bytes())
        for category, name in zip(labels["categories"], names, strict=True):
            category["name"] = name
        path.write_text(json.dumps(labels))
    run = rp.train(MICRO, data, epochs=1, size=64, work_dir=tmp_path / "run")
    assert "Flips are off" in capsys.readouterr().out
    dataset = Config.fromfile(run.work_dir / "resolved_config.py").train_dataloader.dataset
    assert dataset.metainfo.classes == names
    assert "RandomFlip" not in [step.type for step in dataset.pipeline]
    assert torch.load(run.best, weights_only=True)["meta"]["plain_config"]["flip"] is False


def test_an_untrained_backbone_takes_the_full_rate_and_a_trained_one_its_share(
    shapes, finished_run, tmp_path
):
    def rates(folder):
        groups = torch.load(folder / "last.pth", weights_only=True)["optimizer"]["param_groups"]
        return {round(group["initial_lr"], 9) for group in groups}

    rp.train(MICRO, shapes, epochs=1, size=64, weights=finished_run / "best.pth", work_dir=tmp_path)
    assert (rates(finished_run), rates(tmp_path)) == ({1e-3}, {1e-3, 1e-4})


@pytest.mark.parametrize(
    "bad", [dict(epochs=0), dict(batch_size=2.5), dict(seed=-1), dict(size=8), dict(launcher="x")]
)
def test_a_bad_keyword_is_refused_before_anything_is_written(shapes, tmp_path, bad):
    with pytest.raises(rp.UserError, match=f"{next(iter(bad))} cannot be"):
        rp.train(MICRO, shapes, work_dir=tmp_path, **bad)
    assert not list(tmp_path.iterdir())


def test_weights_bring_their_size_tiles_and_flips_unless_a_flag_says_otherwise(shapes, tmp_path):
    def settings(name, **options):
        run = rp.train(MICRO, shapes, epochs=1, batch_size=8, work_dir=tmp_path / name, **options)
        found = rp.Detector.load(run.last).settings
        return found.size, found.tile, found.flip

    first = tmp_path / "first" / "last.pth"
    assert settings("first", size=64, tile=80, no_flip=True) == ((64, 64), 80, False)
    assert settings("kept", weights=first) == ((64, 64), 80, False)
    assert settings("own", weights=first, size=96, tile=0, flip=True) == ((96, 96), None, True)


def test_sets_in_two_formats_train_as_one_on_the_chosen_classes(shapes, checkpoint, tmp_path):
    batch, images = tmp_path / "batch", tmp_path / "images"
    images.mkdir()
    Image.new("RGB", (96, 96), "red").save(images / "new.png")
    assert main(["predict", *map(str, [checkpoint, images, "--out", batch, "--format=yolo"])]) == 0
    (batch / "labels/train/new.txt").write_text("2 0.5 0.5 0.4 0.4\n")  # a corrected triangle
    folder = tmp_path / "run"
    flags = ["--data", batch, "--classes", "triangle", "star", "--epochs", 1]
    assert main(train_command(shapes, folder, *flags)) == 0
    saved = read_checkpoint(folder / "last.pth")
    assert (saved.settings.classes, saved.trained_on.images) == (("triangle", "star"), 9)
    # The run's own config names both sets, so it resumes without the flags.
    rp.train(folder / "resolved_config.py", work_dir=folder, resume=True)
