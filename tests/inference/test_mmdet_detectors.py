"""Checkpoints whose detector, or whose head too, is mmdet's."""

import numpy as np
import torch
from helpers import untrained_checkpoint

from reppoints_plugin import Detector
from reppoints_plugin.cli import main

NECK = {"model.neck.in_channels": [8, 16, 32, 64]}


def test_our_head_predicts_the_same_in_mmdets_detector(checkpoint, photo, tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda function: function)
    path = untrained_checkpoint(tmp_path / "a.pth", NECK | {"model.type": "RepPointsDetector"})
    torch.save(torch.load(path) | dict(state_dict=torch.load(checkpoint)["state_dict"]), path)
    for options in (dict(), dict(tta=True), dict(tile=128)):
        expected = Detector.load(checkpoint, **options)(photo(200, 150), 0.05)
        found = Detector.load(path, compile=True, **options)(photo(200, 150), 0.05)
        assert len(expected) > 0
        np.testing.assert_allclose(found.points[:5], expected.points[:5], atol=0.05)


def test_mmdets_head_is_scored_and_predicts_but_has_no_tta(shapes, tmp_path, capsys):
    options = {"model.type": "RepPointsDetector", "model.bbox_head.type": "RepPointsHead"}
    path = str(untrained_checkpoint(tmp_path / "a.pth", NECK | options))
    assert main(["test", path, "--data", str(shapes), "--show-dir", str(tmp_path / "drawn")]) == 0
    assert len(list((tmp_path / "drawn").glob("[!.]*"))) == 3
    found = Detector.load(path, tile=64)(shapes / "images" / "test_0001.png", 0.05)
    assert len(found) > 0 and found.points.shape == (len(found), 0, 2)
    assert main(["test", path, "--data", str(shapes), "--tta"]) == 2
    assert "needs a model with reppoints_plugin.RepPointsHead" in capsys.readouterr().err
