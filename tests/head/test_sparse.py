"""The head that runs its deformable layers only at the cells that a 1x1 layer ranks best."""

import pytest
import torch
from helpers import build, pyramid, random_boxes, sample
from oracle import head_config, our_head

from reppoints_plugin.errors import UserError
from reppoints_plugin.head.point_sets import Grid
from reppoints_plugin.head.postprocess import best_cells

EVERYTHING = dict(nms=None, min_bbox_size=-1, score_thr=0)


def labelled(counts=(5, 0)):
    return [sample(random_boxes(n, n), torch.arange(n) % 3) for n in counts]


def grid(*shapes):
    return Grid.of([torch.empty(1, 1, *shape) for shape in shapes], (8, 16)[: len(shapes)])


@torch.no_grad()
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("backend", ["gather", "mmcv"])
def test_each_detection_is_what_the_layers_give_when_they_run_everywhere(seed, backend):
    head = our_head(seed, sparse=True, backend=backend, test_cfg=dict(EVERYTHING, nms_pre=100))
    feats = pyramid(2, seed=seed)
    dense, initial = head(feats), head.first_pass(feats).initial
    for image, found in enumerate(head.predict(feats, labelled())):
        distances = (found.initial_points[:, None] - initial[image]).abs().amax(dim=(2, 3))
        cells = distances.argmin(dim=1)
        assert (len(found), len(cells.unique())) == (90, 30)
        torch.testing.assert_close(found.scores, dense.logits[image, cells, found.labels].sigmoid())
        torch.testing.assert_close(found.points, dense.refined[image, cells], rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize(("nms_pre", "count"), [(1, 1), (1000, 300), (3000, 900), (10**6, 1500)])
def test_the_number_of_cells_follows_the_candidates_that_the_cap_asks_for(nms_pre, count):
    scores = torch.rand(2, 1500)
    assert best_cells(scores, grid((30, 40), (15, 20)), nms_pre).shape == (2, count)
    assert best_cells(scores, grid((30, 40), (15, 20)), -1).shape == (2, 1500)


def clear_object():
    """Scores of 0.9 at row 1 and column 1, of 0.63 beside that cell, and of 0.44 at its corners."""
    scores, profile = torch.zeros(6, 9), torch.tensor([0.7, 1, 0.7])
    scores[:3, :3] = 0.9 * profile.outer(profile)
    return scores


def test_a_faint_object_gets_its_cell_before_a_clear_one_gets_a_second():
    scores = clear_object()
    scores[4, 7] = 0.35
    cells = best_cells(scores.view(1, -1), grid((6, 9)), nms_pre=6)
    assert cells.tolist() == [[1 * 9 + 1, 4 * 9 + 7]]


@pytest.mark.parametrize(("row", "column"), [(1, 3), (3, 1)])
def test_a_faint_object_that_touches_a_clear_one_comes_before_its_corners(row, column):
    scores = clear_object()
    scores[row, column] = 0.3
    assert best_cells(scores.view(1, -1), grid((6, 9)), nms_pre=20)[0, 5] == row * 9 + column


@torch.no_grad()
def test_padded_cells_never_detect():
    head = our_head(sparse=True, test_cfg=dict(EVERYTHING, nms_pre=-1))
    small = sample([], shape=(64, 96), batch_shape=(160, 224))
    assert head.predict(pyramid(2), [sample([]), small])[1].cells.amax(dim=0).tolist() == [88, 56]


def test_the_class_layer_learns_at_positives_that_rank_too_low_to_be_chosen(monkeypatch):
    head, seen = our_head(sparse=True, test_cfg=dict(nms_pre=1)), {}
    for name in ("classify", "refine"):

        def record(first, inds, name=name, layers=getattr(head, name)):  # noqa: B008 (binds it)
            seen[name] = set(inds.tolist())
            return layers(first, inds)

        monkeypatch.setattr(head, name, record)
    head.loss(pyramid(1), labelled([12]))
    assert len(seen["refine"]) > 5
    assert seen["refine"] <= seen["classify"] and len(seen["classify"] - seen["refine"]) <= 1


def test_the_class_loss_reaches_the_initial_points_that_steer_it():
    head = our_head(sparse=True)
    losses = head.loss(pyramid(2), labelled())
    weight = head.reppoints_pts_init_out.weight
    assert torch.autograd.grad(losses["loss_cls"], weight, retain_graph=True)[0].abs().sum() > 0
    assert torch.autograd.grad(losses["loss_rank"], weight, allow_unused=True) == (None,)


def test_every_parameter_gets_a_gradient_with_no_objects():
    head = our_head(sparse=True)
    sum(head.loss(pyramid(2), labelled((0, 0))).values()).backward()
    assert all(parameter.grad is not None for parameter in head.parameters())


def test_both_class_layers_start_at_a_score_of_one_in_a_hundred():
    head = build(head_config(sparse=True))
    head.init_weights()
    feats = [torch.zeros_like(level) for level in pyramid(1)]
    for logits in (head.first_pass(feats).logits, head(feats).logits):
        torch.testing.assert_close(logits.sigmoid(), torch.full_like(logits, 0.01))


def test_v2_is_refused():
    with pytest.raises(UserError, match="v2 needs every cell"):
        our_head(sparse=True, verification=True, transform_method="exact_minmax")
