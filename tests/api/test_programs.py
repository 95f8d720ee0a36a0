"""A user's program that calls the Python functions one after another, as release 0.1.0 showed."""

import shutil
from pathlib import Path

import pytest
from helpers import MICRO

import reppoints_plugin as rp
from reppoints_plugin.data.shapes import write_shapes


def test_a_program_trains_scores_predicts_and_trains_on(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_shapes(Path("my_data"), train=1, val=1, test=1, size=96)
    shutil.copy(min(Path("my_data", "images").glob("[!.]*")), "photo.jpg")

    run = rp.train(MICRO, data="my_data", epochs=3, size=160, batch_size=8, work_dir="run")
    assert run.best.exists() and run.last.exists() and "coco/bbox_mAP" in run.metrics
    curve = [row["coco/bbox_mAP"] for row in run.history]
    assert len(curve) == 3

    report = rp.evaluate(run.best, data="my_data", split="test")
    assert report.size == (160, 160) and "AP" in str(report)
    on_validation = rp.evaluate(run.best, data="my_data", split="val")
    assert on_validation.metrics["coco/bbox_mAP"] == max(curve)

    found = rp.Detector.load(run.best)("photo.jpg", score_thr=0.5)
    assert len(found[found.scores > 0.8]) <= len(found)

    gentle = {"optim_wrapper.optimizer.lr": 0.002}
    more = rp.train(MICRO, "my_data", weights=run.best, epochs=2, cfg_options=gentle, work_dir="b")
    assert "lr=0.002" in (more.work_dir / "resolved_config.py").read_text()

    with pytest.raises(rp.UserError, match="already holds a run"):
        rp.train(MICRO, "my_data", work_dir="run")
