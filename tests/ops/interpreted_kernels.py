"""Tests for Triton's interpreter. It alters Triton for good, so they run in a new process."""

import pytest
import torch

from reppoints_plugin.ops import kernels, sampling, triton_sampling
from reppoints_plugin.ops.deform_conv import deform_conv2d
from reppoints_plugin.ops.kernels import PLAIN, Kernels, checked_triton, disagreement

CPU, TRITON = torch.device("cpu"), Kernels(triton_sampling.gather, triton_sampling.scatter)


@pytest.mark.parametrize(("dtype", "limit"), [(torch.float32, 3e-7), (torch.float16, 5e-4)])
@pytest.mark.parametrize("channels", [5, 64, 262])
def test_in_tritons_interpreter_the_kernels_agree_with_float64(dtype, limit, channels):
    assert disagreement(TRITON, CPU, dtype, channels) < limit


def test_a_convolution_on_the_kernels_equals_the_plain_one(monkeypatch):
    torch.manual_seed(0)
    leaves = [
        torch.randn(s, requires_grad=True) for s in ((2, 6, 4, 5), (2, 18, 4, 5), (3, 6, 3, 3))
    ]
    results = []
    for chosen in (PLAIN, checked_triton(CPU, torch.float32, 6)):
        monkeypatch.setattr(sampling, "kernels_for", lambda *_, chosen=chosen: chosen)
        output = deform_conv2d(*leaves, padding=(1, 1))
        results.append((output, *torch.autograd.grad(output.square().mean(), leaves)))
    assert chosen == TRITON
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("factor", [1.01, torch.nan])
def test_kernels_that_disagree_are_replaced_with_one_line(monkeypatch, factor):
    messages = []
    monkeypatch.setattr(kernels, "print_log", lambda line, **_: messages.append(line))
    monkeypatch.setattr(triton_sampling, "gather", lambda *given: factor * TRITON.gather(*given))
    checked_triton.cache_clear()
    assert [checked_triton(CPU, torch.float32, 8) for _ in range(2)] == [PLAIN, PLAIN]
    (line,) = messages
    assert "is off by" in line
