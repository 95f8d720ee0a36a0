"""Our configs and checkpoints in mmdet's own functions and scripts, and the other way round."""

import json
import subprocess
import sys
from pathlib import Path

import mmdet
import numpy as np
import pytest
from helpers import MICRO, spread
from mmdet.apis import DetInferencer, inference_detector, init_detector
from mmengine.runner import Runner

from reppoints_plugin import Detector
from reppoints_plugin.config.loading import load_config

SCRIPTS = Path(mmdet.__file__).parent / ".mim" / "tools"
LOW = {"model.test_cfg.score_thr": 0.0}


@pytest.fixture
def image(shapes):
    return str(min((shapes / "images").glob("*.png")))


def test_init_detector_and_inference_detector(finished_run, image):
    files = finished_run / "resolved_config.py", str(finished_run / "best.pth")
    model = init_detector(*files, device="cpu", palette="random", cfg_options=LOW)
    found = inference_detector(model, image).pred_instances
    expected = Detector.load(files[1], device="cpu", score_thr=0)(image)
    assert model.dataset_meta["classes"] == ("ellipse", "triangle", "star")
    assert len(found) > 0
    np.testing.assert_allclose(found.points, expected.points, atol=1e-3)


@pytest.mark.parametrize("with_config", [False, True])
def test_det_inferencer(finished_run, image, with_config):
    config = str(finished_run / "resolved_config.py") if with_config else None
    inferencer = DetInferencer(config, str(finished_run / "best.pth"), device="cpu")
    inferencer.model.final_test_cfg.score_thr = 0
    (found,) = inferencer(image, return_vis=True)["predictions"]
    expected = Detector.load(finished_run / "best.pth", device="cpu", score_thr=0)(image)
    assert len(found["bboxes"]) > 0
    np.testing.assert_allclose(found["bboxes"], expected.boxes, atol=1e-3)


def test_the_stock_scripts_train_and_test(finished_run, tmp_path):
    config = finished_run / "resolved_config.py"
    for script, *arguments in (["train.py"], ["test.py", tmp_path / "last.pth"]):
        command = [sys.executable, SCRIPTS / script, config, *arguments, "--work-dir", tmp_path]
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
    assert "coco/bbox_mAP" in json.loads((tmp_path / "metrics.json").read_text())
    assert "Average Precision" in result.stdout


def test_a_shipped_base_resolves_in_mmdets_loader_without_warnings(tmp_path):
    (tmp_path / "mine.py").write_text(
        "_base_ = 'reppoints_plugin::finetune/reppoints-v1-tiny_r18.py'"
    )
    code = (
        "import reppoints_plugin, mmdet.apis\n"
        "model = mmdet.apis.init_detector('mine.py', device='cpu')\n"
        "print(type(model.bbox_head).__module__)"
    )
    command = [sys.executable, "-W", "ignore", "-c", code]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.stdout == "reppoints_plugin.head.head\n", result.stderr


def test_a_checkpoint_of_mmdets_runner_and_head_gives_its_detections(finished_run, image, tmp_path):
    config = load_config(finished_run / "resolved_config.py", LOW)
    config.merge_from_dict(
        {
            "work_dir": str(tmp_path),
            "experiment_name": tmp_path.name,
            "train_cfg.max_epochs": 1,
            "model.type": "RepPointsDetector",
            "model.neck.in_channels": [8, 16, 32, 64],
            "model.bbox_head.type": "RepPointsHead",
        }
    )
    runner = Runner.from_cfg(config)
    theirs = runner.train().eval()
    spread(theirs.bbox_head)
    runner.save_checkpoint(str(tmp_path), "theirs.pth")
    assert type(theirs.bbox_head).__module__.startswith("mmdet.")
    theirs.cfg = config
    expected = inference_detector(theirs, image).pred_instances.cpu()
    found = Detector.load(tmp_path / "theirs.pth", MICRO, score_thr=0)(image)
    assert found.labels.tolist() == expected.labels.tolist()
    np.testing.assert_allclose(found.boxes, expected.bboxes, atol=0.01)
    np.testing.assert_allclose(found.scores, expected.scores, atol=1e-4)


def test_a_config_with_a_shipped_base_trains_in_the_stock_script(shapes, tmp_path):
    """The first line is the one that docs/coco.md gives."""
    page = (Path(__file__).parents[1] / "docs" / "coco.md").read_text(encoding="utf-8")
    (base,) = (line for line in page.splitlines() if line.startswith("_base_ = __import__"))
    labels = str(shapes / "annotations" / "test.json")
    data = dict(data_root=None, ann_file=labels, data_prefix=dict(img=str(shapes / "images")))
    loader = dict(dataset=data, num_workers=0, persistent_workers=False)
    (tmp_path / "mine.py").write_text(
        f"{base}\n"
        "model = dict(backbone=dict(init_cfg=None), bbox_head=dict(num_classes=3))\n"
        f"train_dataloader = val_dataloader = {loader!r}\n"
        f"val_evaluator = dict(ann_file={labels!r})\n"
        "train_cfg = dict(max_epochs=1)\n"
    )
    command = [sys.executable, SCRIPTS / "train.py", "mine.py", "--work-dir", "run"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "coco/bbox_mAP" in json.loads((tmp_path / "run" / "metrics.json").read_text())
