import copy

import pytest
import torch
from torch import nn

from reppoints_plugin.ops.depthwise import DepthwiseConv2d, speed_up_depthwise


def results(layer, maps, amp=False):
    maps = maps.clone().requires_grad_()
    with torch.autocast("cpu", enabled=amp):
        output = layer(maps)
    gradient = torch.randn(output.shape, generator=torch.Generator().manual_seed(0))
    return output.float(), *torch.autograd.grad(output, (maps, layer.weight), gradient.to(output))


@pytest.mark.parametrize("amp", [False, True], ids=["fp32", "bf16"])
@pytest.mark.parametrize("size", [(12, 16), (7, 9), (1, 2), (3, 1)], ids=str)
@pytest.mark.parametrize(("side", "stride"), [(3, 2), (5, 1), (5, 2), (7, 1)])
def test_the_output_and_both_gradients_are_those_of_torchs_layer(side, stride, size, amp):
    torch.manual_seed(side + stride)
    plain = nn.Conv2d(24, 24, side, stride, side // 2, groups=24, bias=False)
    ours = copy.deepcopy(plain).to(memory_format=torch.channels_last)
    speed_up_depthwise(ours)
    assert type(ours) is DepthwiseConv2d
    maps = torch.randn(2, 24, *size).contiguous(memory_format=torch.channels_last)
    for found, expected in zip(results(ours, maps, amp), results(plain, maps), strict=True):
        assert (found - expected).norm() <= (2e-2 if amp else 1e-5) * expected.norm()


@pytest.mark.parametrize(
    "change",
    [dict(groups=4), dict(bias=True), dict(padding=0), dict(dilation=2), dict(stride=(1, 2))],
    ids=str,
)
def test_any_other_layer_is_left_alone(change):
    layer = nn.Conv2d(8, 8, 5, **dict(padding=2, groups=8, bias=False) | change)
    speed_up_depthwise(layer)
    assert type(layer) is nn.Conv2d
