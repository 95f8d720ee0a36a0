import pytest
import torch
from helpers import build, random_boxes

from reppoints_plugin.head.losses import box_loss, class_loss, safe_giou_loss


@pytest.mark.parametrize(
    ("side", "loss"), [(1, 0), (0.2, 0.64), (0, 0.75), (-0.2, 0.84), (-1, 1), (-3, 1), (-10, 1)]
)
def test_a_concentric_square_of_signed_side_against_a_unit_square(side, loss):
    unit = torch.tensor([[-0.5, -0.5, 0.5, 0.5]])
    assert safe_giou_loss(unit * side, unit).item() == pytest.approx(loss, abs=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_the_loss_of_any_box_is_between_0_and_2(seed):
    generator = torch.Generator().manual_seed(seed)
    predicted = (5 * torch.randn(2000, 4, generator=generator)).requires_grad_()
    corner, size = torch.rand(2, 2000, 2, generator=generator)
    loss = safe_giou_loss(predicted, torch.cat([corner, corner + size.round() * 3], dim=1))
    loss.sum().backward()
    assert 0 <= loss.min() <= loss.max() <= 2
    assert predicted.grad.isfinite().all()


def assert_same_value_and_gradient(ours, theirs, leaf):
    found = [(loss, *torch.autograd.grad(loss, leaf)) for loss in (ours, theirs)]
    torch.testing.assert_close(*found)


@pytest.mark.parametrize("kind", ["GIoULoss", "L1Loss", "SmoothL1Loss", "BalancedL1Loss"])
def test_box_losses_equal_mmdets(kind):
    loss, weight = build(dict(type=kind, loss_weight=2.0)), (torch.arange(30) % 3).float()
    pred, target = (random_boxes(30, 0) / 32).requires_grad_(), random_boxes(30, 1) / 32
    expected = loss(pred, target, weight[:, None].repeat(1, 4), avg_factor=7)
    assert_same_value_and_gradient(box_loss(loss, None, pred, target, weight, 7), expected, pred)


@pytest.mark.parametrize("kind", ["FocalLoss", "QualityFocalLoss"])
def test_class_losses_equal_mmdets(kind):
    torch.manual_seed(0)
    loss, logits = build(dict(type=kind, loss_weight=2.0)), torch.randn(30, 4, requires_grad=True)
    labels, (quality, weight) = torch.randint(5, (30,)), torch.rand(2, 30)
    target = labels if kind == "FocalLoss" else (labels, quality)
    found = class_loss(loss, logits, labels, quality, weight, 7)
    assert_same_value_and_gradient(found, loss(logits, target, weight, avg_factor=7), logits)
