import argparse
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import CLASSES, MICRO, untrained_checkpoint, weights
from mmengine.logging import HistoryBuffer

from reppoints_plugin.checkpoints.files import (
    FORMAT_VERSION,
    Checkpoint,
    read_checkpoint,
    write_checkpoint,
)
from reppoints_plugin.checkpoints.loading import load_model
from reppoints_plugin.checkpoints.migration import migrate
from reppoints_plugin.data.provenance import TrainedOn
from reppoints_plugin.errors import UserError


def test_our_checkpoints_are_plain_data_with_a_format_version(finished_run):
    for name in ("last.pth", "best.pth"):
        content = torch.load(finished_run / name, weights_only=True)
        assert content["format_version"] == FORMAT_VERSION == 2
        assert content["meta"]["dataset_meta"]["classes"] == ("ellipse", "triangle", "star")


def test_an_mmengine_checkpoint_loads(checkpoint, tmp_path):
    log = HistoryBuffer([1.0, 2.0], [1, 1])
    content = dict(
        state_dict=weights(checkpoint),
        meta=dict(dataset_meta=dict(classes=CLASSES), cfg="raise SystemExit"),
        message_hub=dict(log_scalars={"train/loss": log}, runtime_info=dict(best=np.float64(0.5))),
    )
    torch.save(content, tmp_path / "epoch_12.pth")
    assert load_model(tmp_path / "epoch_12.pth", MICRO).settings.classes == CLASSES
    with pytest.raises(UserError, match="Give its config"):
        load_model(tmp_path / "epoch_12.pth")


def test_an_mmdet_2_checkpoint_loads(tmp_path):
    options = {
        "model.backbone.depth": 50,
        "model.backbone.dcn": dict(type="DCN", deform_groups=1),
        "model.backbone.stage_with_dcn": (False, True, True, True),
    }
    today = weights(untrained_checkpoint(tmp_path / "today.pth", options))
    old = {
        "module._orig_mod." + k.replace("conv2.conv_offset", "conv2_offset"): v
        for k, v in today.items()
    }
    assert any("conv2_offset" in key for key in old)
    content = dict(state_dict=old, meta=dict(CLASSES=CLASSES, config="raise SystemExit"))
    torch.save(content, tmp_path / "old.pth", _use_new_zipfile_serialization=False)
    found = read_checkpoint(tmp_path / "old.pth")
    assert found.settings.classes == CLASSES
    torch.testing.assert_close(found.content["state_dict"], dict(today))


def test_weights_that_are_not_finite_never_replace_good_ones(tmp_path):
    write_checkpoint(tmp_path / "last.pth", dict(state_dict=dict(w=torch.ones(1))))
    with pytest.raises(UserError, match="diverged"):
        write_checkpoint(tmp_path / "last.pth", dict(state_dict=dict(w=torch.tensor([torch.inf]))))
    assert weights(tmp_path / "last.pth")["w"] == 1


def test_what_the_reader_would_refuse_is_never_written(tmp_path):
    content = dict(state_dict=dict(w=torch.ones(1)), extra=argparse.Namespace())
    with pytest.raises(UserError, match="would hold code"):
        write_checkpoint(tmp_path / "last.pth", content)
    assert not list(tmp_path.iterdir())


def test_weights_that_are_not_finite_are_refused(tmp_path):
    torch.save(dict(w=torch.tensor([1, torch.nan])), tmp_path / "model.pth")
    with pytest.raises(UserError, match="w is not finite"):
        read_checkpoint(tmp_path / "model.pth")


def test_the_threshold_of_validation_reaches_the_loaded_model(checkpoint, tmp_path):
    content = torch.load(checkpoint)
    content["meta"]["score_thr"] = 0.42
    torch.save(content, tmp_path / "model.pth")
    assert load_model(tmp_path / "model.pth").settings.score_thr == 0.42
    assert load_model(checkpoint).settings.score_thr is None


def test_with_no_record_of_its_images_a_checkpoint_tells_what_its_config_named():
    dataset = dict(type="CocoDataset", ann_file="/data/labels.json", part="train")
    meta = dict(plain_config=dict(train_dataloader=dict(dataset=dataset)))
    migrate(Path("old.pth"), dict(meta=meta, state_dict={}))
    record = Checkpoint(Path("old.pth"), dict(meta=meta)).trained_on
    assert record == TrainedOn(label_file="/data/labels.json", split_by_name=True)
