import pytest
import torch
from mmcv.ops import DeformRoIPoolPack as MMCVPack
from torchvision.ops import roi_align

from reppoints_plugin.ops.roi_pool import DeformRoIPoolPack, deform_roi_pool

# Inside, across two borders, thin, and far outside.
ROIS = torch.tensor(
    [
        [0, 3.3, 2.1, 17.2, 11.5],
        [1, -4.2, 5.3, 30.1, 25.7],
        [1, 8.2, 1.1, 8.9, 14.6],
        [0, 90, 90, 99, 97],
    ],
    dtype=torch.float64,
)
ratios = pytest.mark.parametrize("ratio", [0, 2])


def maps(channels=3):
    generator = torch.Generator().manual_seed(0)
    return torch.randn(2, channels, 9, 12, generator=generator, dtype=torch.float64)


@ratios
@pytest.mark.parametrize("offset", [None, torch.zeros(4, 2, 2, 3)])
def test_zero_offset_is_roi_align(ratio, offset):
    expected = roi_align(maps(), ROIS, (2, 3), 0.5, ratio, aligned=True)
    torch.testing.assert_close(deform_roi_pool(maps(), ROIS, offset, (2, 3), 0.5, ratio), expected)


@ratios
def test_a_constant_offset_is_a_shifted_roi_align(ratio):
    offset = torch.tensor([1.5, -2.0], dtype=torch.float64)
    shifted = ROIS.clone()
    shifted[:, 1:] += (0.1 * offset * (ROIS[:, 3:] - ROIS[:, 1:3])).repeat(1, 2)
    found = deform_roi_pool(
        maps(), ROIS, offset.view(2, 1, 1).expand(4, 2, 2, 3), (2, 3), 0.5, ratio
    )
    torch.testing.assert_close(found, roi_align(maps(), shifted, (2, 3), 0.5, ratio, aligned=True))


def test_an_offset_moves_its_own_bin_only():
    offset = torch.zeros(1, 2, 2, 3, dtype=torch.float64)
    plain = deform_roi_pool(maps(1), ROIS[:1], offset, (2, 3), 0.5)
    offset[0, 0, 1, 2] = 1
    moved = deform_roi_pool(maps(1), ROIS[:1], offset, (2, 3), 0.5)
    assert (moved != plain).nonzero().tolist() == [[0, 0, 1, 2]]


@ratios
def test_gradcheck(ratio):
    offset = maps().flatten()[:48].reshape(4, 2, 2, 3).clone()
    assert torch.autograd.gradcheck(
        lambda values, shifts: deform_roi_pool(values, ROIS, shifts, (2, 3), 0.5, ratio),
        (maps(1).requires_grad_(), offset.requires_grad_()),
    )


def test_the_layer_has_mmcvs_keys_and_takes_no_rois():
    layer = DeformRoIPoolPack(2, 3, 8)
    layer.load_state_dict(MMCVPack(2, 3, 8).state_dict())
    assert layer(maps().float(), ROIS[:0].float()).shape == (0, 3, 2, 2)
