import pytest
import torch
from helpers import build
from mmcv.ops import CornerPool

from reppoints_plugin.config.loading import load_config
from reppoints_plugin.head.verification.layers import running_maximum


@pytest.mark.parametrize(
    ("mode", "dim", "backwards"),
    [("top", 2, True), ("left", 3, True), ("bottom", 2, False), ("right", 3, False)],
)
def test_the_running_maximum_is_corner_pooling(mode, dim, backwards):
    maps = torch.randn(2, 3, 5, 7, generator=torch.Generator().manual_seed(0))
    assert torch.equal(running_maximum(maps, dim, backwards), CornerPool(mode)(maps))


def test_verification_adds_the_parameters_of_the_published_layers():
    sizes = []
    for name in ("reppoints-improved_r50_fpn_1x_coco", "reppoints-v2_r50_fpn_1x_coco"):
        sizes.append(sum(p.numel() for p in build(load_config(name).model).parameters()))

    def block(inputs, outputs, side):  # a convolution and its group norm
        return inputs * outputs * side**2 + 2 * outputs

    corner = 2 * block(256, 64, 3) + block(64, 256, 3) + 2 * block(256, 256, 1) + 3 * (256 * 9 + 1)
    foreground = block(256, 256, 3) + block(256, 256, 1) + 80 * 257
    fusion = 2 * 6 * 9 * 256
    assert sizes == [36_849_076, 36_849_076 + 2 * corner + foreground + fusion]
