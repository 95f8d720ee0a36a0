import copy
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from reppoints_plugin.engine.muon import Muon, orthogonalise


def descend(optimiser, weights, steps, seed=0):
    generator = torch.Generator().manual_seed(seed)
    for _ in range(steps):
        for weight in weights:
            weight.grad = torch.empty_like(weight).copy_(
                torch.randn(weight.shape, generator=generator)
            )
        optimiser.step()


@pytest.mark.parametrize("shape", [(8, 72), (72, 8), (1, 9), (16, 16)])
@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_singular_values_are_evened_out_and_vectors_kept(shape, scale):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    values = scale * torch.logspace(0, -2, min(shape))
    inner = left.T @ orthogonalise((left * values @ right)[None])[0] @ right.T
    assert 0.65 < inner.diag().min() <= inner.diag().max() < 1.25
    torch.testing.assert_close(inner, inner.diag().diag(), atol=1e-3, rtol=0)


def test_a_zero_gradient_only_decays_and_a_missing_one_does_nothing():
    weights = [nn.Parameter(torch.ones(2, 3, 3, 3)) for _ in range(2)]
    weights[0].grad = torch.zeros_like(weights[0])
    Muon(weights, lr=0.1, weight_decay=0.5).step()
    assert [weight.unique().item() for weight in weights] == pytest.approx([0.95, 1])


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="torch has Muon from 2.9")
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_kernel_moves_as_its_matrix_does_under_torchs_muon(layout):
    kernel = nn.Parameter(torch.zeros(8, 4, 3, 3).to(memory_format=layout))
    matrix = nn.Parameter(torch.zeros(8, 36))
    settings = dict(lr=0.1, weight_decay=0.5)
    theirs = torch.optim.Muon([matrix], momentum=0.9, adjust_lr_fn="match_rms_adamw", **settings)
    descend(Muon([kernel], **settings), [kernel], 5)
    descend(theirs, [matrix], 5)
    assert (kernel.flatten(1) - matrix).norm() < 0.03 * matrix.norm()  # theirs is in bf16


@pytest.mark.parametrize(("shape", "orthogonal"), [((7,), True), ((4, 3, 3, 3), False)])
def test_the_rest_moves_as_under_adamw(shape, orthogonal):
    ours, theirs = (nn.Parameter(torch.ones(shape)) for _ in range(2))
    descend(Muon([dict(params=[ours], orthogonal=orthogonal)], lr=0.1), [ours], 5)
    descend(torch.optim.AdamW([theirs], lr=0.1, weight_decay=0.05), [theirs], 5)
    torch.testing.assert_close(ours, theirs)


def test_a_restored_state_continues_exactly():
    layer = nn.Conv2d(3, 4, 3)
    first = Muon(layer.parameters())
    descend(first, list(layer.parameters()), 3)
    twin = copy.deepcopy(layer)
    second = Muon(twin.parameters())
    second.load_state_dict(copy.deepcopy(first.state_dict()))
    descend(first, list(layer.parameters()), 3, seed=1)
    descend(second, list(twin.parameters()), 3, seed=1)
    torch.testing.assert_close(layer.state_dict(), twin.state_dict(), atol=0, rtol=0)


def test_weights_that_step_together_move_as_they_do_alone():
    shapes = [(4, 3, 3, 3), (5,), (4, 3, 3, 3), (4, 27), (5,), (4, 3, 3, 3)]
    together = [nn.Parameter(torch.ones(shape)) for shape in shapes]
    alone = copy.deepcopy(together)
    rates = [0.1] * 5 + [0.01]
    joint = Muon([dict(params=[w], lr=rate) for w, rate in zip(together, rates, strict=True)])
    single = [Muon([weight], lr=rate) for weight, rate in zip(alone, rates, strict=True)]
    descend(joint, together, 3)
    descend(SimpleNamespace(step=lambda: [one.step() for one in single]), alone, 3)
    torch.testing.assert_close(together, alone)
