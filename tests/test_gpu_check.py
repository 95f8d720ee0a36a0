"""The two parts of `make gpu-check` that only a GPU would show to be wrong."""

from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from helpers import MICRO, build

from reppoints_plugin.config.loading import load_config


@pytest.fixture
def benchmark_module(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    return import_module


def test_mmdets_assigner_makes_its_tensors_on_the_device_of_the_priors(benchmark_module):
    predicted = SimpleNamespace(priors=torch.zeros(3, 3, device="meta"))
    made = benchmark_module("speed")._on_the_priors_device(lambda _: torch.arange(3), predicted)
    assert made.device.type == "meta"


def test_parity_takes_the_third_compiled_step_which_is_a_replayed_graph(benchmark_module):
    gpu_check, model, steps = benchmark_module("gpu_check"), build(load_config(MICRO).model), []
    model.backbone.register_forward_hook(lambda *_: steps.append(None))
    bench = SimpleNamespace(model=lambda _: model, shape=(192, 256), device=torch.device("cpu"))
    replayed = gpu_check.loss_and_gradient(bench, gpu_check.COMPILED)
    assert len(steps) == 3
    torch.testing.assert_close(replayed, gpu_check.loss_and_gradient(bench, "eager"))
