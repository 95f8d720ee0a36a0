import pytest
import torch

from reppoints_plugin.head.losses import safe_giou_loss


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
