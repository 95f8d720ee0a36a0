"""Where the head differs from mmdet's on purpose, and what it adds."""

import pytest
import torch
from helpers import pyramid, random_boxes, sample
from oracle import MAX_IOU, POINT, both_heads, our_head, targets_of

from reppoints_plugin.errors import UserError

V2 = dict(transform_method="exact_minmax", verification=True)
ATSS = dict(type="ATSSAssigner", topk=9)
backends = pytest.mark.parametrize("backend", ["gather", "mmcv"])


def labelled(images=2):
    return [sample(random_boxes(5, seed), torch.arange(5) % 3) for seed in range(images)]


def total(losses):
    return sum(sum(value) if isinstance(value, list) else value for value in losses.values())


def test_a_box_that_overlaps_no_initial_box_makes_no_positive():
    ours, theirs = both_heads()
    for head in (ours, theirs):  # every initial box is now a dot
        torch.nn.init.zeros_(head.reppoints_pts_init_out.weight)
        torch.nn.init.zeros_(head.reppoints_pts_init_out.bias)
    thin = [sample([[10, 10, 12, 60]])]
    assert ours.loss(pyramid(1), thin)["loss_pts_refine"] == 0
    assert sum(theirs.loss(pyramid(1), thin)["loss_pts_refine"]) > 1


@torch.no_grad()
@pytest.mark.parametrize("in_channels", [16, 8])
def test_residual_towers_add_each_layer_that_keeps_the_width(in_channels):
    maps = torch.randn(2, in_channels, 5, 7, generator=torch.Generator().manual_seed(0))
    plain = our_head(in_channels=in_channels)
    residual = our_head(in_channels=in_channels, residual_towers=True)
    residual.load_state_dict(plain.state_dict())
    for name in ("cls_convs", "reg_convs"):
        first, second = getattr(plain, name)
        middle = first(maps) + (maps if in_channels == 16 else 0)
        torch.testing.assert_close(getattr(residual, name)(maps), middle + second(middle))


@torch.no_grad()
def test_padded_cells_never_detect():
    head = our_head(test_cfg=dict(nms=None, min_bbox_size=-1, nms_pre=-1, score_thr=0))
    small = sample([], shape=(64, 96), batch_shape=(160, 224))
    full, part = head.predict(pyramid(2), [sample([]), small])
    assert full.cells.amax(dim=0).tolist() == [216, 152]
    assert part.cells.amax(dim=0).tolist() == [88, 56]


@backends
@pytest.mark.parametrize("images", [33, 48])
def test_any_batch_size_works_on_maps_smaller_than_the_kernel(backend, images):
    head, feats = our_head(backend=backend), pyramid(images, (16, 16))
    alone = head([level[-1:] for level in feats])
    torch.testing.assert_close(head(feats).refined[-1:], alone.refined, rtol=1e-3, atol=1e-2)


@backends
@pytest.mark.parametrize("options", [{}, V2], ids=["v1", "v2"])
def test_bf16_autocast_is_close_to_full_precision(backend, options):
    head = our_head(backend=backend, **options)
    with torch.autocast("cpu", torch.bfloat16):
        loss = total(head.loss(pyramid(2), labelled()))
        found = head.predict(pyramid(2), labelled())
    loss.backward()
    assert loss.item() == pytest.approx(total(head.loss(pyramid(2), labelled())).item(), rel=0.1)
    assert all(parameter.grad.isfinite().all() for parameter in head.parameters())
    assert found[0].points.dtype == torch.float32


@backends
def test_channels_last_changes_nothing(backend):
    head, feats = our_head(backend=backend), pyramid(2)
    expected = head(feats)
    head.to(memory_format=torch.channels_last)
    found = head([level.contiguous(memory_format=torch.channels_last) for level in feats])
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-3)


@backends
@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_offsets_that_are_not_finite_give_nan_and_no_crash(backend, bad):
    head = our_head(backend=backend)
    head.reppoints_pts_init_out.bias.data[3] = bad
    assert head(pyramid(2)).logits.isnan().all()
    loss = total(head.loss(pyramid(2), labelled()))
    loss.backward()
    assert loss.isnan()


@pytest.mark.parametrize("strides", [[4, 8, 16, 32, 64], [8, 16, 32]])
def test_strides_that_do_not_match_the_maps_are_an_error_that_gives_both(strides):
    with pytest.raises(UserError) as error:
        our_head(point_strides=strides).loss(pyramid(2), labelled())
    assert str(strides) in str(error.value)
    assert "about [8, 16, 32," in str(error.value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(num_pionts=9), "num_pionts"),
        (dict(use_grid_points=True), "needs transform_method='minmax'"),
        (dict(num_points=16), "odd square"),
        (dict(num_points=10), "odd square"),
        (dict(num_points=1), "from one point"),
        (dict(transform_method="momnet"), "moment, minmax"),
        (dict(verification=True), "exact_minmax"),
        (dict(backend="cuda"), "gather, mmcv"),
        (dict(refine=dict(type="SimOTAAssigner")), "ATSSAssigner"),
        (dict(refine=dict(MAX_IOU, type="ATSSAssigner")), "_delete_"),
        (dict(test_cfg=dict(score_threshold=0.1)), "score_threshold"),
        (dict(test_cfg=dict(nms=dict(type="print"))), "soft_nms"),
    ],
)
def test_bad_settings_are_refused_when_built(options, message):
    with pytest.raises(UserError, match=message):
        our_head(**options)


@torch.no_grad()
def test_one_point_works_with_minmax():
    sets = our_head(num_points=1, transform_method="minmax")(pyramid(1))
    assert sets.refined.shape == (1, 751, 1, 2)


def test_atss_finds_positives_in_the_refine_stage():
    assert our_head(refine=ATSS).loss(pyramid(2), labelled())["loss_pts_refine"] > 0


def test_loss_is_the_same_in_eval_mode():
    head = our_head()
    assert head.train().loss(pyramid(2), labelled()) == head.eval().loss(pyramid(2), labelled())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@backends
@pytest.mark.parametrize("options", [{}, dict(V2, refine=ATSS)], ids=["v1", "v2"])
def test_a_gpu_gives_the_cpus_losses(backend, options):
    head = our_head(backend=backend, **options)
    expected = total(head.loss(pyramid(2), labelled())).item()
    feats, samples = [f.cuda() for f in pyramid(2)], [s.cuda() for s in labelled()]
    loss = total(head.cuda().loss(feats, samples))
    loss.backward()
    assert loss.item() == pytest.approx(expected, rel=1e-2)
    assert head.predict(feats, samples)[0].points.is_cuda


@pytest.mark.parametrize(("every_object", "served"), [(False, {0}), (True, {0, 1})])
def test_two_objects_in_one_cell_share_it_only_in_plain_v1(every_object, served):
    train_cfg = dict(
        init=dict(assigner=POINT, every_object=every_object), refine=dict(assigner=MAX_IOU)
    )
    head = our_head(train_cfg=train_cfg)
    first = head.first_pass(pyramid(1))
    boxes = torch.tensor([[40.0, 54, 88, 74], [54, 40, 74, 88]])
    priors = head.to_boxes(first.initial)
    assigned_gt = head.criterion.init_stage(first.grid, priors, first.logits, targets_of(boxes))
    assert set(assigned_gt[assigned_gt >= 0].tolist()) == served


@torch.no_grad()
@pytest.mark.parametrize("options", [{}, V2, dict(transform_method="minmax", use_grid_points=True)])
def test_refining_chosen_cells_equals_refining_all(options):
    head, inds = our_head(**options), torch.tensor([1501, 3, 750, 751, 3, 600])
    sparse = head.refine(head.first_pass(pyramid(2)), inds)
    dense = head(pyramid(2)).refined.flatten(0, 1)[inds]
    torch.testing.assert_close(sparse, dense, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("options", [{}, V2, dict(transform_method="partial_minmax")])
@torch.no_grad()
def test_a_detections_points_convert_to_its_box(options):
    head = our_head(**options)
    (found,) = head.predict(pyramid(1), [sample([])], rescale=True)
    limit = torch.tensor([219 / 1.5, 157 / 1.25]).repeat(2)
    assert len(found) > 10
    torch.testing.assert_close(
        head.to_boxes(found.points).clamp(min=0).minimum(limit), found.bboxes
    )


def test_the_quality_focal_loss_is_least_when_the_score_is_the_iou():
    head = our_head(loss_cls=dict(type="QualityFocalLoss"), transform_method="minmax")
    first = head.first_pass(pyramid(1))
    half = torch.tensor([[0.0, 0], [40, 20]]).repeat(5, 1)[:9] + 32  # the top half of the object
    head.refine = lambda _, inds: half.expand(len(inds), -1, -1)
    logits = torch.zeros_like(first.logits).requires_grad_()
    first = first._replace(logits=logits)
    head.loss_from(first, targets_of([[32, 32, 72, 72]], [1]))["loss_cls"].backward()
    # A score of 0.5 is right only for the positives' own class. Ignored cells have no gradient.
    others_fall = logits.grad[0, :, 0] > 0
    assert (logits.grad[0, others_fall, 1].abs() < 1e-6).any()
    assert (logits.grad >= -1e-6).all()


def test_every_parameter_gets_a_gradient_with_no_objects():
    head = our_head(**V2)
    total(head.loss(pyramid(1), [sample([])])).backward()
    assert [name for name, p in head.named_parameters() if p.grad is None] == []
