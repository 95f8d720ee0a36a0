"""Our head against mmdet's: the same weights and inputs give the same numbers."""

import inspect

import pytest
import torch
from helpers import build, pyramid, random_boxes, sample
from mmdet.models.dense_heads import AnchorFreeHead, RepPointsHead
from oracle import MAX_IOU, POINT, both_heads, head_config

VARIANTS = {
    "moment": {},
    "minmax": dict(transform_method="minmax"),
    "partial_minmax": dict(transform_method="partial_minmax"),
    "grid start": dict(center_init=False),
    "box baseline": dict(transform_method="minmax", use_grid_points=True),
    "box baseline on anchors": dict(transform_method="minmax", use_grid_points=True, init=MAX_IOU),
    "25 points": dict(num_points=25),
    "25 points from a grid": dict(num_points=25, center_init=False),
    "25 points on a box": dict(num_points=25, transform_method="minmax", use_grid_points=True),
    "49 points": dict(num_points=49),
    "no norm": dict(norm_cfg=None),
    "other factors": dict(gradient_mul=0.5, moment_mul=0.2, point_base_scale=6, pos_weight=2.0),
    "three initial positives": dict(init=dict(POINT, pos_num=3)),
    "other thresholds": dict(
        refine=dict(MAX_IOU, neg_iou_thr=(0.01, 0.2), min_pos_iou=0.3, gt_max_assign_all=False),
        test_cfg=dict(nms_pre=30, min_bbox_size=9, max_per_img=20),
    ),
    "other losses": dict(
        loss_cls=dict(type="CrossEntropyLoss", use_sigmoid=True),
        loss_bbox_init=dict(type="L1Loss"),
        loss_bbox_refine=dict(type="GIoULoss", loss_weight=2.0),
    ),
    "softmax": dict(loss_cls=dict(type="CrossEntropyLoss", use_sigmoid=False)),
    "mmcv's kernel": dict(backend="mmcv"),
}
variants = pytest.mark.parametrize("options", VARIANTS.values(), ids=VARIANTS)
seeds = pytest.mark.parametrize("seed", [0, 1])


def assert_equal(ours, theirs, name):
    """Equal to 1e-4 of the largest value."""
    assert ours.shape == theirs.shape, name
    assert (ours - theirs).abs().max() <= 1e-4 * theirs.abs().max(), name


def batch(seed):
    """A full image, one with no objects, and a smaller one whose boxes are whole numbers."""
    small = random_boxes(4, seed + 100, (128, 160), (16, 90)).round()
    return [
        sample(random_boxes(7, seed), torch.arange(7) % 3),
        sample([]),
        sample(small, [2, 0, 1, 1], shape=(128, 160), batch_shape=(160, 224)),
    ]


@variants
@seeds
def test_losses_and_gradients_equal_mmdets(options, seed):
    results = []
    for head in both_heads(seed, **options):
        feats = [level.requires_grad_() for level in pyramid(3, seed=seed)]
        losses = head.loss(feats, batch(seed))
        losses = {k: sum(v) if isinstance(v, list) else v for k, v in losses.items()}
        sum(losses.values()).backward()
        gradients = {name: parameter.grad for name, parameter in head.named_parameters()}
        results.append(losses | gradients | {f"level {i}": f.grad for i, f in enumerate(feats)})
    ours, theirs = results
    assert ours.keys() == theirs.keys()
    for name in theirs:
        assert theirs[name].abs().max() > 0, name
        assert_equal(ours[name], theirs[name], name)


@variants
@seeds
@pytest.mark.parametrize("rescale", [False, True])
@torch.no_grad()
def test_detections_equal_mmdets(options, seed, rescale):
    feats, samples = pyramid(2, seed=seed), batch(seed)[:2]
    found = (head.eval().predict(feats, samples, rescale) for head in both_heads(seed, **options))
    for ours, theirs in zip(*found, strict=True):
        assert len(theirs) >= 10
        assert ours.labels.tolist() == theirs.labels.tolist()
        assert_equal(ours.scores, theirs.scores, "scores")
        assert_equal(ours.bboxes, theirs.bboxes, "boxes")


def test_a_batch_with_no_objects_has_mmdets_losses():
    ours, theirs = (head.loss(pyramid(2), [sample([]), sample([])]) for head in both_heads())
    assert ours["loss_pts_init"] == ours["loss_pts_refine"] == 0
    assert_equal(ours["loss_cls"], sum(theirs["loss_cls"]), "loss_cls")


def test_initial_weights_have_mmdets_statistics():
    heads = []
    for kind in ("reppoints_plugin.RepPointsHead", "mmdet.RepPointsHead"):
        torch.manual_seed(0)
        heads.append(build(head_config(type=kind, feat_channels=64, point_feat_channels=64)))
        heads[-1].init_weights()
    ours, theirs = (head.state_dict() for head in heads)
    for name, value in theirs.items():
        assert ours[name].mean().item() == pytest.approx(value.mean().item(), abs=0.003), name
        assert ours[name].std().item() == pytest.approx(value.std().item(), rel=0.2), name


@pytest.mark.filterwarnings("ignore:RepPointsHead ignores")
def test_every_argument_of_mmdets_head_is_taken():
    defaults = {
        name: parameter.default
        for kind in (AnchorFreeHead, RepPointsHead)
        for name, parameter in inspect.signature(kind).parameters.items()
        if parameter.default is not parameter.empty
    }
    ours, theirs = (
        build(dict(type=f"{scope}.RepPointsHead", num_classes=2, in_channels=8, **defaults))
        for scope in ("reppoints_plugin", "mmdet")
    )
    shapes = [{k: v.shape for k, v in head.state_dict().items()} for head in (ours, theirs)]
    assert shapes[0] == shapes[1]
