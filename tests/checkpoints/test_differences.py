import re

import pytest
from helpers import CLASSES, MICRO, build, untrained_checkpoint

from reppoints_plugin.checkpoints.differences import adopt_head_settings
from reppoints_plugin.checkpoints.files import read_checkpoint
from reppoints_plugin.checkpoints.loading import load_for_fine_tuning, load_model
from reppoints_plugin.config.loading import load_config
from reppoints_plugin.errors import UserError

MINMAX = {"model.bbox_head.transform_method": "minmax"}


@pytest.fixture(scope="module")
def minmax(tmp_path_factory):
    return untrained_checkpoint(tmp_path_factory.mktemp("minmax") / "model.pth", MINMAX)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("bbox_head.residual_towers", True),
        ("bbox_head.center_init", False),
        ("bbox_head.transform_method", "partial_minmax"),
        ("bbox_head.point_base_scale", 2),
        ("bbox_head.norm_cfg.num_groups", 2),
        ("neck.relu_before_extra_convs", True),
        ("backbone.dilations", (1, 1, 1, 2)),
        ("data_preprocessor.bgr_to_rgb", False),
    ],
)
def test_a_setting_without_weights_is_refused_for_scoring_and_named_for_training(
    minmax, key, value
):
    config = load_config(MICRO, MINMAX | {f"model.{key}": value})
    message = re.escape(f"model.{key}=") + ".*" + re.escape(f"the config has {value!r}")
    with pytest.raises(UserError, match=message):
        load_model(minmax, config)
    model = build(config.model)
    assert re.search(message, load_for_fine_tuning(model, read_checkpoint(minmax), CLASSES, config))


def test_a_default_that_is_spelt_out_and_what_only_training_reads_are_no_difference(minmax):
    options = {
        "model.bbox_head.center_init": True,
        "model.bbox_head.point_strides": [8, 16, 32, 64, 128],
        "model.bbox_head.gradient_mul": 1,
        "model.bbox_head.loss_cls.gamma": 1,
        "model.backbone.frozen_stages": 2,
        "model.backbone.norm_cfg.type": "SyncBN",
        "model.test_cfg.score_thr": 0.5,
    }
    loaded = load_model(minmax, load_config(MICRO, MINMAX | options))
    assert loaded.model.bbox_head.test_cfg.score_thr == 0.5


def test_how_a_timm_backbone_trained_is_no_difference(tmp_path):
    timm = dict(type="reppoints_plugin.TimmBackbone", model_name="test_efficientnet")
    options = {"model.backbone": dict(timm, _delete_=True, pretrained=False)}
    checkpoint = untrained_checkpoint(tmp_path / "model.pth", options)
    options["model.backbone"] |= dict(_delete_=True, freeze_stem=True, bn_momentum=0.02)
    model = load_model(checkpoint, load_config(MICRO, options)).model
    assert model.backbone.model.bn1.momentum == 0.02


def test_a_head_adopts_how_its_weights_were_trained_except_what_the_user_chose(minmax):
    chosen = {"model.bbox_head.center_init": False}
    config = load_config(MICRO, {"model.bbox_head.residual_towers": True} | chosen)
    notice = adopt_head_settings(config, read_checkpoint(minmax), chosen)
    assert "residual_towers=False, transform_method='minmax'" in notice
    head = config.model.bbox_head
    assert (head.residual_towers, head.transform_method) == (False, "minmax")
    assert head.center_init is False
