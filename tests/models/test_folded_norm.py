import copy

import pytest
import torch
from mmdet.models import ResNet, ResNetV1d, ResNeXt

from reppoints_plugin.models.folded_norm import FoldedBottleneck, fold_frozen_norms


@pytest.mark.parametrize("kind", [ResNet, ResNetV1d, ResNeXt])
@pytest.mark.parametrize("norm_eval", [True, False])
def test_values_gradients_and_statistics_equal_mmdets(kind, norm_eval):
    torch.manual_seed(0)
    stages = dict(num_stages=2, strides=(1, 2), dilations=(1, 1), out_indices=(1,))
    theirs = kind(depth=50, base_channels=8, norm_eval=norm_eval, **stages).double()
    for value in theirs.state_dict().values():
        if value.dim() == 1:
            value.uniform_(0.5, 1.5)
    ours = copy.deepcopy(theirs)
    fold_frozen_norms(ours)
    assert isinstance(ours.layer2[0], FoldedBottleneck)
    images, results = torch.randn(2, 3, 32, 40).double(), []
    for model in (ours, theirs):
        model.train()
        (output,) = model(images)
        gradients = torch.autograd.grad(output.square().mean(), list(model.parameters()))
        results.append((output, gradients, model.state_dict()))
    torch.testing.assert_close(*results)
