from pathlib import Path

import mmdet
import pytest
import torch
from helpers import CLASSES, MICRO, build, weights
from mmengine.config import Config

from reppoints_plugin.checkpoints.differences import differences
from reppoints_plugin.checkpoints.files import Checkpoint
from reppoints_plugin.checkpoints.loading import load_model
from reppoints_plugin.checkpoints.migration import parse_config, run_config
from reppoints_plugin.config.loading import load_config
from reppoints_plugin.config.size import input_size, set_size
from reppoints_plugin.errors import UserError


def test_literals_are_read():
    text = "a = dict(b=[1, (-2.5, None)], c=dict({'x.y': dict(z=True)}))\nd = 'e'"
    assert parse_config(text) == dict(a=dict(b=[1, [-2.5, None]], c={"x.y": dict(z=True)}), d="e")


@pytest.mark.parametrize("text", ["a = exit()", "import sys; sys.exit()", "a = " + "[" * 999, None])
def test_code_is_not_run(text):
    assert parse_config(text) == {}


def test_a_checkpoint_of_mmengines_runner_is_used_as_it_was_validated(checkpoint, tmp_path):
    config = load_config(MICRO)
    set_size(config, 64)
    meta = dict(cfg=config.pretty_text, dataset_meta=dict(classes=CLASSES))
    torch.save(dict(state_dict=weights(checkpoint), meta=meta), path := tmp_path / "epoch_1.pth")
    assert input_size(load_model(path, MICRO).config) == (64, 64)
    with pytest.raises(UserError, match="residual_towers=False, but the config has True"):
        load_model(path, load_config(MICRO, {"model.bbox_head.residual_towers": True}))


def test_mmdets_own_config_is_no_different_from_ours_of_that_name():
    name = "reppoints-bbox_r50-center_fpn-gn_head-gn-grid_1x_coco"
    file = Path(mmdet.__file__).parent / ".mim" / "configs" / "reppoints" / f"{name}.py"
    theirs = Checkpoint(Path("a.pth"), dict(meta=dict(cfg=Config.fromfile(file).pretty_text)))
    assert run_config(theirs.path, theirs.meta)["model"]["bbox_head"]["use_grid_points"]
    ours = load_config(name)
    assert differences(build(ours.model), ours, theirs) == []
