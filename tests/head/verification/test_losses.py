import math

import pytest
import torch
from helpers import pyramid, sample
from oracle import our_head, targets_of

from reppoints_plugin.head.point_sets import Evidence, Grid
from reppoints_plugin.head.verification.losses import verification_losses


def test_losses_worked_by_hand():
    grid = Grid.of([torch.zeros(1, 1, 2, 3)], (8,))
    evidence = Evidence(torch.zeros(1, 6, 2), torch.zeros(1, 6, 2, 2), torch.zeros(1, 6, 1))
    box = torch.tensor([[2.0, 0, 14, 8]])
    losses = verification_losses(evidence, grid, targets_of(box, shape=(16, 24)))
    term = 0.25 * math.log(2)  # at a score of 1/2, for a positive and a negative alike
    # For each corner: one positive and five cold cells, and an x offset of 1/4 stride.
    assert losses["loss_heatmap"].item() == pytest.approx(0.25 * 6 * term)
    assert losses["loss_offset"].item() == pytest.approx(1 / 4 - 1 / 18)
    # Four cells are foreground, and two are not.
    assert losses["loss_sem"].item() == pytest.approx(0.1 * (0.25 * term + 0.75 * 2 * term / 4))


@pytest.mark.parametrize(
    "boxes",
    [[], [[40, 40, 40, 40], [10, 20, 10, 90]], [[90, 80, 30, 20]], [[30, 20, 90, 80]]],
    ids=str,
)
@pytest.mark.parametrize("inverted", [False, True])
def test_losses_and_gradients_stay_finite(boxes, inverted):
    giou = dict(type="reppoints_plugin.SafeGIoULoss")
    head = our_head(
        transform_method="exact_minmax",
        verification=True,
        refine=dict(type="ATSSAssigner"),
        loss_bbox_init=giou,
        loss_bbox_refine=giou,
    )
    head.verification.foreground.bias.data.fill_(200)  # a saturated sigmoid
    if inverted:
        head.reppoints_pts_init_out.bias.data[:4] *= -5
    losses = head.loss(pyramid(1), [sample(boxes)])
    sum(losses.values()).backward()
    assert len(losses) == 6
    assert all(0 <= loss < math.inf for loss in losses.values())
    assert all(parameter.grad.isfinite().all() for parameter in head.parameters())
