import copy

import pytest
import torch
from torch import nn

from reppoints_plugin.ops.onednn import widen_single_columns


@pytest.mark.parametrize("kernel", [3, 5])
@pytest.mark.parametrize("groups", [1, 64])
@pytest.mark.parametrize("shape", [(3, 1), (1, 1), (1, 3), (4, 2)])
def test_a_strided_layer_has_the_right_bf16_gradient_on_a_narrow_map(kernel, groups, shape):
    torch.manual_seed(0)
    exact = nn.Conv2d(64, 64, kernel, 2, kernel // 2, groups=groups)
    mixed, maps = copy.deepcopy(exact), torch.randn(4, 64, *shape)
    widen_single_columns(mixed)
    with torch.autocast("cpu", torch.bfloat16):
        output = mixed(maps.contiguous(memory_format=torch.channels_last)).float()
    expected = exact(maps)
    (output.square().sum() + expected.square().sum()).backward()
    torch.testing.assert_close(output, expected, atol=0.05, rtol=0.05)
    assert (mixed.weight.grad - exact.weight.grad).norm() < 0.02 * exact.weight.grad.norm()
