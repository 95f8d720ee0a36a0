import pytest
import torch
from helpers import MICRO, build, random_boxes, sample, spread

from reppoints_plugin.config.loading import load_config
from reppoints_plugin.errors import UserError


def micro(**options):
    return build(load_config(MICRO, {f"model.{k}": v for k, v in options.items()}).model)


@pytest.mark.parametrize(
    ("neck", "strides"),
    [
        (dict(start_level=0, num_outs=4), (4, 8, 16, 32)),
        (dict(start_level=2, num_outs=6), (16, 32, 64, 128, 256, 512)),
    ],
)
def test_the_strides_follow_the_neck(neck, strides):
    assert micro(neck=neck).bbox_head.point_strides == strides


def test_wrong_channels_are_an_error_that_gives_both():
    with pytest.raises(UserError, match=r"\[1, 2, 3, 4\].*\[8, 16, 32, 64\]"):
        micro(neck=dict(in_channels=[1, 2, 3, 4]))


def test_measuring_leaves_batch_norm_alone():
    assert micro().backbone.bn1.num_batches_tracked == 0


def test_the_head_works_in_mmdets_own_detector():
    ours = micro().eval()
    theirs = micro(type="mmdet.RepPointsDetector", neck=dict(in_channels=[8, 16, 32, 64])).eval()
    theirs.load_state_dict(ours.state_dict())
    images, samples = torch.randn(1, 3, 160, 224), [sample(random_boxes(3, 0))]
    losses = [model.loss(images, samples) for model in (ours, theirs)]
    torch.testing.assert_close(*losses, rtol=1e-3, atol=1e-4)


@pytest.fixture
def two_stage():
    torch.manual_seed(0)
    published = load_config("reppoints-moment_r50_fpn-gn_head-gn_dpool_1x_coco").model
    model = micro(roi_head=dict(published.roi_head, fc_channels=16), bbox_head=dict(num_classes=3))
    spread(model.bbox_head)
    return model


@pytest.mark.parametrize("objects", [0, 3])
@pytest.mark.parametrize("threshold", [0.05, 1.0], ids=["proposals", "no proposals"])
def test_the_second_stage_gives_every_parameter_a_gradient(two_stage, objects, threshold):
    two_stage.bbox_head.test_cfg.score_thr = threshold
    losses = two_stage.loss(torch.randn(1, 3, 160, 224), [sample(random_boxes(objects, 0))])
    sum(losses.values()).backward()
    assert {"loss_roi_cls", "loss_roi_bbox"} <= losses.keys()
    assert all(p.grad is not None and p.grad.isfinite().all() for p in two_stage.parameters())


@torch.no_grad()
def test_the_second_stages_detections_keep_points_that_give_their_boxes(two_stage):
    images = torch.randn(1, 3, 160, 224)
    two_stage.roi_head.bbox_head.fc_reg.bias.fill_(1.0)
    found = two_stage.eval().predict(images, [sample([])])[0].pred_instances
    limit = torch.tensor([219 / 1.5, 157 / 1.25]).repeat(2)
    boxes = two_stage.bbox_head.to_boxes(found.points).clamp(min=0).minimum(limit)
    assert len(found) > 10
    torch.testing.assert_close(boxes, found.bboxes, atol=1e-3, rtol=1e-4)
    two_stage.bbox_head.test_cfg.score_thr = 1.0
    assert two_stage.predict(images, [sample([])])[0].pred_instances.points.shape == (0, 9, 2)
