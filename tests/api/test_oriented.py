"""How `train` and `evaluate` choose between upright and oriented boxes."""

import json

import pytest
from helpers import MICRO, untrained_checkpoint

import reppoints_plugin as rp
from reppoints_plugin.config.loading import load_config
from reppoints_plugin.data.shapes import write_shapes

LOW = {"model.test_cfg.score_thr": 0}


@pytest.fixture(scope="module")
def dota(tmp_path_factory):
    root = tmp_path_factory.mktemp("dota")
    write_shapes(root, train=6, val=3, test=2, size=96, oriented=True)
    return root


@pytest.fixture(scope="module")
def run(dota, tmp_path_factory):
    folder = tmp_path_factory.mktemp("oriented")
    weights = untrained_checkpoint(folder / "upright.pth")
    options = LOW | {"model.test_cfg.nms.iou_threshold": 0.45}
    return rp.train(MICRO, dota, epochs=1, weights=weights, cfg_options=options, work_dir=folder)


def test_the_format_decides_and_the_users_options_still_hold(run, dota):
    detector = rp.Detector.load(run.best, score_thr=0)
    assert (detector.settings.oriented, detector.limits.iou) == (True, 0.45)
    assert detector(dota / "test/images/test_0001.png").corners.shape[1:] == (4, 2)


@pytest.mark.parametrize("source", ["data", "stored", "upright config"])
def test_scoring_repeats_validation_on_corners(run, dota, tmp_path, source):
    options = dict(cfg_options=LOW, iou=0.45, split="val", work_dir=tmp_path)
    config = MICRO if source == "upright config" else None
    report = rp.evaluate(run.best, None if source == "stored" else dota, config=config, **options)
    assert "coco/dota_mAP_50" in report.metrics and report.metrics.items() <= run.metrics.items()
    assert len(json.loads((tmp_path / "predictions.json").read_bytes())[0]["corners"]) == 4


def test_the_runs_config_is_oriented_and_resumes(run):
    config = run.work_dir / "resolved_config.py"
    assert load_config(config).val_evaluator.oriented is True
    assert rp.train(config, work_dir=run.work_dir, resume=True).history == run.history
    with pytest.raises(rp.UserError, match="Remove --no-oriented"):
        rp.train(config, oriented=False)


@pytest.mark.parametrize("oriented", [True, False])
def test_the_flag_overrides_the_format_and_a_resumed_run_keeps_it(shapes, dota, tmp_path, oriented):
    options = dict(epochs=1, size=64, batch_size=8, work_dir=tmp_path)
    rp.train(MICRO, shapes if oriented else dota, oriented=oriented, **options)
    resumed = rp.train(MICRO, shapes if oriented else dota, resume=True, **options)
    assert rp.Detector.load(resumed.last).settings.oriented == oriented


def test_sets_of_both_kinds_need_the_flag(shapes, dota, tmp_path):
    with pytest.raises(rp.UserError, match="--oriented or --no-oriented"):
        rp.train(MICRO, [shapes, dota], work_dir=tmp_path)


def test_oriented_weights_stay_oriented_on_labels_of_any_format(run, shapes, tmp_path):
    more = rp.train(MICRO, shapes, weights=run.best, epochs=1, batch_size=8, work_dir=tmp_path)
    assert rp.Detector.load(more.last).settings.oriented
