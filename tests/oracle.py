"""mmdet's own head, on torchvision's operator, beside ours with the same weights."""

import copy
from contextlib import contextmanager
from functools import partial

import pytest
import torchvision
from helpers import build, sample, spread
from mmengine.config import ConfigDict

from reppoints_plugin.head import batching, every_object, head, oriented
from reppoints_plugin.head.targets import pad_targets

POINT = dict(type="PointAssigner", scale=4, pos_num=1)
MAX_IOU = dict(type="MaxIoUAssigner", pos_iou_thr=0.5, neg_iou_thr=0.4, min_pos_iou=0)


def head_config(init=POINT, refine=MAX_IOU, pos_weight=-1, test_cfg=None, **options):
    def stage(assigner):
        return dict(assigner=assigner, allowed_border=-1, pos_weight=pos_weight, debug=False)

    nms = dict(type="nms", iou_threshold=0.5)
    test = dict(nms_pre=200, min_bbox_size=0, score_thr=0.3, nms=nms, max_per_img=100)
    config = dict(
        type="reppoints_plugin.RepPointsHead",
        num_classes=3,
        in_channels=16,
        feat_channels=16,
        point_feat_channels=12,
        stacked_convs=2,
        norm_cfg=dict(type="GN", num_groups=2),
        train_cfg=dict(init=stage(init), refine=stage(refine)),
        test_cfg=test | (test_cfg or {}),
    )
    return ConfigDict(copy.deepcopy(config | options))


def our_head(seed=0, **options):
    return spread(build(head_config(**options)), seed)


def _on_torchvision(layer, maps, offset):
    return torchvision.ops.deform_conv2d(maps, offset, layer.weight, padding=layer.padding)


def both_heads(seed=0, backend="auto", **options):
    ours = our_head(seed, backend=backend, **options)
    theirs = build(head_config(type="mmdet.RepPointsHead", **options))
    assert type(theirs).__module__.startswith("mmdet.")
    theirs.load_state_dict(ours.state_dict(), strict=True)
    for layer in (theirs.reppoints_cls_conv, theirs.reppoints_pts_refine_conv):
        layer.forward = partial(_on_torchvision, layer)
    return ours, theirs


def targets_of(boxes, labels=None, shape=(160, 224)):
    """The labels of a batch of one image."""
    return pad_targets([sample(boxes, labels, shape)])


@contextmanager
def fixed_shapes():
    """Take on a CPU the path that a GPU takes."""
    with pytest.MonkeyPatch.context() as patch:
        for module in (batching, every_object, head, oriented):
            patch.setattr(module, "may_count", lambda _: False)
        yield
