import argparse
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import CLASSES, MICRO, untrained_checkpoint, weights
from mmengine.logging import HistoryBuffer

from reppoints_plugin.checkpoints.files import FORMAT_VERSION, read_checkpoint, write_checkpoint
from reppoints_plugin.checkpoints.loading import load_model
from reppoints_plugin.errors import UserError


class Touch:
    """Unpickling this creates a file."""

    def __init__(self, function, path):
        self.call = function, (str(path),)

    def __reduce__(self):
        return self.call


def test_our_checkpoints_are_plain_data_with_a_format_version(finished_run):
    for name in ("last.pth", "best.pth"):
        content = torch.load(finished_run / name, weights_only=True)
        assert content["format_version"] == FORMAT_VERSION == 1
        assert content["meta"]["dataset_meta"]["classes"] == ("ellipse", "triangle", "star")


def test_an_mmengine_checkpoint_loads(checkpoint, tmp_path):
    log = HistoryBuffer([1.0, 2.0], [1, 1])
    content = dict(
        state_dict=weights(checkpoint),
        meta=dict(dataset_meta=dict(classes=CLASSES), cfg="raise SystemExit"),
        message_hub=dict(log_scalars={"train/loss": log}, runtime_info=dict(best=np.float64(0.5))),
    )
    torch.save(content, tmp_path / "epoch_12.pth")
    assert load_model(tmp_path / "epoch_12.pth", MICRO).classes == CLASSES
    with pytest.raises(UserError, match="Name the config"):
        load_model(tmp_path / "epoch_12.pth")


def test_an_mmdet_2_checkpoint_loads(tmp_path):
    options = {
        "model.backbone.depth": 50,
        "model.backbone.dcn": dict(type="DCN", deform_groups=1),
        "model.backbone.stage_with_dcn": (False, True, True, True),
    }
    today = weights(untrained_checkpoint(tmp_path / "today.pth", options))
    old = {"module." + k.replace("conv2.conv_offset", "conv2_offset"): v for k, v in today.items()}
    assert any("conv2_offset" in key for key in old)
    content = dict(state_dict=old, meta=dict(CLASSES=CLASSES, config="raise SystemExit"))
    torch.save(content, tmp_path / "old.pth", _use_new_zipfile_serialization=False)
    found = read_checkpoint(tmp_path / "old.pth")
    assert found.classes == CLASSES
    torch.testing.assert_close(found.content["state_dict"], dict(today))


@pytest.mark.parametrize("function", [os.mkdir, argparse.Namespace, Path.touch])
def test_code_in_a_checkpoint_never_runs(checkpoint, tmp_path, function):
    content = dict(state_dict=weights(checkpoint), extra=Touch(function, tmp_path / "ran"))
    torch.save(content, tmp_path / "bad.pth")
    with pytest.raises(UserError, match="would run code"):
        read_checkpoint(tmp_path / "bad.pth")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "change",
    [
        lambda config: config["model"]["neck"].update(type="marker.Neck"),
        lambda config: config["model"]["test_cfg"]["nms"].update(type="__import__('marker')"),
        lambda config: config["model"]["neck"].update(type="CameraMotionCompensation"),
        lambda config: config["test_dataloader"]["dataset"]["pipeline"].append(
            dict(type="marker.Step")
        ),
        lambda config: config["model"]["neck"].update(_scope_="marker"),
        lambda config: config.update(custom_imports=dict(imports=["marker"])),
    ],
)
def test_a_stored_config_never_imports(checkpoint, tmp_path, monkeypatch, change):
    (tmp_path / "marker.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    content = torch.load(checkpoint)
    change(content["meta"]["plain_config"])
    torch.save(content, tmp_path / "bad.pth")
    try:
        assert load_model(tmp_path / "bad.pth").classes == CLASSES
    except UserError as error:
        assert "code is never loaded" in str(error)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "cut short"),
        (lambda path: path.write_bytes(b""), "cut short"),
        (lambda path: path.write_text("<html>404</html>"), "not a PyTorch checkpoint"),
        (lambda path: path.unlink(), "no such checkpoint"),
        (lambda path: torch.save([1, 2], path), "no `state_dict`"),
        (lambda path: torch.save(dict(torch.load(path), format_version=2), path), "Upgrade"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(checkpoint, tmp_path, damage, message):
    path = tmp_path / "model.pth"
    path.write_bytes(checkpoint.read_bytes())
    damage(path)
    with pytest.raises(UserError, match=f"model.pth: .*{message}"):
        read_checkpoint(path)


@pytest.mark.parametrize(
    ("trained", "message"),
    [
        ({"model.bbox_head.stacked_convs": 2}, "another model"),
        ({"model.bbox_head.num_points": 25}, "another model"),
        ({"model.bbox_head.num_classes": 5}, "has 5 classes, but the config asks for 3"),
    ],
)
def test_a_checkpoint_of_another_model_is_refused(tmp_path, trained, message):
    with pytest.raises(UserError, match=message):
        load_model(untrained_checkpoint(tmp_path / "other.pth", trained), MICRO)


def test_a_checkpoint_of_another_converter_is_refused(tmp_path):
    path = untrained_checkpoint(tmp_path / "m.pth", {"model.bbox_head.transform_method": "minmax"})
    config = tmp_path / "partial.py"
    config.write_text(
        f"_base_ = {str(MICRO)!r}\nmodel = dict(bbox_head=dict(transform_method='partial_minmax'))"
    )
    with pytest.raises(UserError, match="'minmax', but the config has 'partial_minmax'"):
        load_model(path, config)


def test_weights_that_are_not_finite_never_replace_good_ones(tmp_path):
    write_checkpoint(tmp_path / "last.pth", dict(state_dict=dict(w=torch.ones(1))))
    with pytest.raises(UserError, match="diverged"):
        write_checkpoint(tmp_path / "last.pth", dict(state_dict=dict(w=torch.tensor([torch.inf]))))
    assert weights(tmp_path / "last.pth")["w"] == 1
