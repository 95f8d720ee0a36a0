import copy

import pytest
from helpers import build

from reppoints_plugin.checkpoints.admitted import unadmitted
from reppoints_plugin.config.augmentation import choose_flips
from reppoints_plugin.config.loading import load_config
from reppoints_plugin.config.oriented import make_oriented
from reppoints_plugin.errors import UserError

FINE_TUNING = ["reppoints-tiny_r18", "reppoints-v1-tiny_r18", "reppoints-demo_shapes"]
NARROW = {"model.backbone": dict(depth=18, base_channels=8, init_cfg=None)}


def oriented(name, options=None):
    config = load_config(name, NARROW | (options or {}))
    make_oriented(config)
    return config


def step_names(config):
    return [step["type"].split(".")[-1] for step in config.train_dataloader.dataset.pipeline]


@pytest.mark.parametrize("name", FINE_TUNING)
def test_a_config_becomes_one_that_builds_and_that_a_checkpoint_may_hold(name):
    config = oriented(name)
    assert build(config.model).bbox_head.converter.oriented
    for role in ("train", "val", "test"):
        pipeline = config[f"{role}_dataloader"].dataset.pipeline
        assert [step["box_type"] for step in pipeline if "box_type" in step] == ["oriented"]
        assert list(unadmitted(pipeline, "pipeline", trusted=[])) == []
    assert list(unadmitted(config.model, "model")) == []
    assert config.train_pipeline == config.train_dataloader.dataset.pipeline


def test_a_second_call_keeps_what_was_changed_after_the_first():
    config = oriented("reppoints-tiny_r18")
    config.model.test_cfg.nms.iou_threshold = 0.7
    config.model.bbox_head.loss_bbox_init.loss_weight = 3
    before = copy.deepcopy(config)
    make_oriented(config)
    assert (config.model, config.train_dataloader) == (before.model, before.train_dataloader)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("reppoints-v2_r50_fpn_giou_1x_coco", {}, "v2 supports only upright"),
        ("reppoints-moment_r50_fpn-gn_head-gn_dpool_1x_coco", {}, "second stage pools upright"),
        ("reppoints-tiny_r18", {"model.bbox_head.type": "GFLHead"}, "only reppoints_plugin"),
        ("reppoints-tiny_r18", {"model.test_cfg.nms.type": "soft_nms"}, "no Soft-NMS"),
        ("reppoints-tiny_r18", {"model.bbox_head.transform_method": "oriented"}, "OrientedLoss"),
    ],
)
def test_what_cannot_be_oriented_is_refused_by_the_time_it_is_built(name, options, message):
    with pytest.raises(UserError, match=message):
        build(oriented(name, options).model)


def test_a_run_without_flips_has_no_rotation_either():
    config = oriented("reppoints-tiny_r18")
    config.train_dataloader.dataset.pipeline.insert(3, dict(type="reppoints_plugin.RandomRotate"))
    assert list(unadmitted(config.train_dataloader.dataset.pipeline, "pipeline", trusted=[])) == []
    config.flip = False
    choose_flips(config, ["ship"])
    assert step_names(config)[2:] == ["RandomZoom", "YOLOXHSVRandomAug", "PackDetInputs"]
