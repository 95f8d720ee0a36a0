import pytest
import torch
from oracle import our_head

from reppoints_plugin.head.converters import CONVERTERS, moment_boxes
from reppoints_plugin.head.network import scale_gradient

POINTS = torch.tensor([[1.0, 20], [3, 26], [2, 21], [0, 24], [9, 10]])
methods = pytest.mark.parametrize("method", ["moment", "minmax", "partial_minmax", "exact_minmax"])


def test_moment_box_scales_each_axis_by_its_own_factor():
    points = torch.tensor([[0.0, 5], [2, 10], [4, 15]])  # mean (2, 10), deviation (2, 5)
    box = moment_boxes(points, torch.tensor([3.0, 1.0]).log())
    torch.testing.assert_close(box, torch.tensor([-4.0, 5, 8, 15]))


@pytest.mark.parametrize(
    ("method", "box"),
    [
        ("minmax", [0, 10, 9, 26]),
        ("partial_minmax", [0, 20, 3, 26]),
        ("exact_minmax", [1, 20, 3, 26]),
    ],
)
def test_boxes_worked_by_hand(method, box):
    assert CONVERTERS[method].to_boxes(POINTS).tolist() == box


@methods
@pytest.mark.parametrize("seed", range(3))
def test_boxes_follow_their_points_through_shift_scale_and_mirror(method, seed):
    head = our_head(seed, transform_method=method)
    points = torch.randn(6, 9, 2, generator=torch.Generator().manual_seed(seed))
    boxes, scale, shift = head.to_boxes(points), torch.tensor([2.0, 0.5]), torch.tensor([7.0, -3])
    moved = head.to_boxes(points * scale + shift)
    torch.testing.assert_close(moved, boxes * scale.repeat(2) + shift.repeat(2))
    left, top, right, bottom = boxes.unbind(-1)
    mirrored = torch.stack([10 - right, top, 10 - left, bottom], dim=-1)
    torch.testing.assert_close(head.to_boxes(head.converter.mirror(points, 10)), mirrored)


def test_coincident_points_have_a_finite_gradient():
    points = torch.ones(9, 2, requires_grad=True)
    moment_boxes(points, torch.zeros(2)).square().sum().backward()
    assert points.grad.isfinite().all()


def test_scale_gradient_keeps_the_value():
    value = torch.tensor(3.0, requires_grad=True)
    scaled = scale_gradient(value, 0.25)
    scaled.backward()
    assert (scaled.item(), value.grad.item()) == (3, 0.25)
