import pytest
import torch
from torch import nn

from reppoints_plugin.ops.group_norm import GroupNorm


@pytest.mark.parametrize("shape", [(2, 12, 5, 7), (1, 12, 1, 1), (3, 12, 1, 4)])
@pytest.mark.parametrize("groups", [1, 4])
def test_values_and_gradients_equal_pytorchs(shape, groups):
    torch.manual_seed(0)
    maps, upstream = torch.randn(2, *shape, dtype=torch.float64)
    weights = dict(weight=torch.randn(12), bias=torch.randn(12))
    results = []
    for kind, layout in ((GroupNorm, torch.channels_last), (nn.GroupNorm, torch.contiguous_format)):
        layer = kind(groups, 12).double()
        layer.load_state_dict(weights)
        leaf = (maps + 50).contiguous(memory_format=layout).requires_grad_()
        output = layer(leaf).relu_()
        results.append(
            (output, *torch.autograd.grad(output, [leaf, *layer.parameters()], upstream))
        )
    torch.testing.assert_close(*results)
