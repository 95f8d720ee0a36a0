import pytest
import torch
import torchvision

from reppoints_plugin.ops import sampling
from reppoints_plugin.ops.deform_conv import DeformConv2d, deform_conv2d


@pytest.fixture(autouse=True)
def several_blocks(monkeypatch):
    monkeypatch.setattr(sampling, "_CPU_BLOCK", 400)


def tensors(*shapes, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return [torch.randn(shape, generator=generator, dtype=torch.float64) for shape in shapes]


def assert_matches_torchvision(inputs, **geometry):
    results = []
    for operator in (deform_conv2d, torchvision.ops.deform_conv2d):
        maps, offset, weight, *mask = leaves = [t.clone().requires_grad_() for t in inputs]
        output = operator(maps, offset, weight, mask=next(iter(mask), None), **geometry)
        (upstream,) = tensors(output.shape)
        results.append((output, *torch.autograd.grad(output, leaves, upstream)))
    torch.testing.assert_close(*results)


def test_gradcheck():
    inputs = tensors((2, 2, 3, 4), (2, 18, 3, 4), (3, 2, 3, 3), (2, 9, 3, 4))
    assert torch.autograd.gradcheck(
        lambda maps, offset, weight, mask: deform_conv2d(
            maps, offset, weight, padding=(1, 1), mask=mask
        ),
        [tensor.requires_grad_() for tensor in inputs],
    )


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("size", [(1, 1), (1, 6), (2, 2), (7, 5)])
@pytest.mark.parametrize("reach", [0.4, 3, 1e4, 1e12])
def test_it_matches_torchvision_at_borders_far_outside_and_on_tiny_maps(seed, size, reach):
    maps, offset, weight = tensors((2, 4, *size), (2, 18, *size), (5, 4, 3, 3), seed=seed)
    assert_matches_torchvision([maps, offset * reach, weight], padding=(1, 1))


def test_it_matches_torchvision_on_whole_and_half_cells():
    maps, offset, weight = tensors((2, 4, 4, 5), (2, 18, 4, 5), (5, 4, 3, 3))
    assert_matches_torchvision([maps, (offset * 3).round() / 2, weight], padding=(1, 1))


@pytest.mark.parametrize(("groups", "offset_groups"), [(1, 2), (2, 1), (4, 2), (2, 4)])
def test_it_matches_torchvision_with_strides_groups_and_a_mask(groups, offset_groups):
    taps = 6 * offset_groups
    inputs = tensors((2, 8, 9, 7), (2, 2 * taps, 4, 9), (4, 8 // groups, 3, 2), (2, taps, 4, 9))
    assert_matches_torchvision(inputs, stride=(2, 1), padding=(1, 2), dilation=(2, 2))


def test_zero_offsets_give_a_plain_convolution():
    maps, weight = tensors((1, 3, 6, 7), (2, 3, 5, 5))
    found = deform_conv2d(maps, maps.new_zeros(1, 50, 6, 7), weight, padding=(2, 2))
    torch.testing.assert_close(found, torch.conv2d(maps, weight, padding=2))


@pytest.mark.parametrize("backend", ["gather", "mmcv"])
def test_a_nan_offset_spoils_its_own_output_only(backend):
    maps, offset = (tensor.float() for tensor in tensors((1, 2, 4, 4), (1, 18, 4, 4)))
    offset[0, 5, 1, 2] = torch.nan
    output = DeformConv2d(2, 1, 3, padding=1, backend=backend)(maps, offset)
    assert output.isnan().nonzero().tolist() == [[0, 0, 1, 2]]
