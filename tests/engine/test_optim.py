import copy

import pytest
import torch
from engine.runs import needs_gpu
from helpers import MICRO, train_command
from mmengine.optim import build_optim_wrapper
from torch import nn

from reppoints_plugin.checkpoints.files import read_checkpoint
from reppoints_plugin.cli import main
from reppoints_plugin.engine import optim
from reppoints_plugin.engine.muon import Muon

DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]


def wrap(layer, optimizer, **settings):
    config = dict(optimizer=dict(optimizer, lr=0.1), **settings)
    return build_optim_wrapper(layer, optim.for_device(config, layer[0].weight.device))


def layers(device="cpu"):
    torch.manual_seed(0)
    return nn.Sequential(*(nn.Conv2d(2, 2, 3, padding=1) for _ in range(3))).to(device)


def step(layer, wrapper, factor=1.0):
    with wrapper.optim_context(layer):
        maps = layer(torch.ones(1, 2, 4, 4, device=layer[0].weight.device))
    wrapper.update_params(maps.float().square().mean() * factor)
    return maps.dtype


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("optimizer", [dict(type="SGD", momentum=0.9), dict(type="AdamW")])
def test_fused_and_merged_steps_equal_mmengines(optimizer, device):
    settings = dict(
        paramwise_cfg=dict(custom_keys={"1.": dict(lr_mult=0.1)}), clip_grad=dict(max_norm=0.01)
    )
    ours, theirs = layers(device), layers(device)
    plain = build_optim_wrapper(theirs, dict(optimizer=dict(optimizer, lr=0.1), **settings))
    step(theirs, plain)
    ours.load_state_dict(theirs.state_dict())
    fused = wrap(ours, optimizer, **settings)
    fused.load_state_dict(copy.deepcopy(plain.state_dict()))
    for _ in range(3):
        step(ours, fused)
        step(theirs, plain)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=1e-4, rtol=0)
    assert [group["fused"] for group in fused.optimizer.param_groups] == [True] * 6


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "optimizer",
    [dict(type="SGD", momentum=0.9), dict(type="AdamW"), dict(type=Muon)],
)
def test_an_overflow_in_the_first_fp16_step_leaves_no_trace(optimizer, device):
    settings = dict(type="AmpOptimWrapper", dtype="float16", loss_scale=8.0)
    skipped, clean = layers(device), layers(device)
    wrapper = wrap(skipped, optimizer, **settings)
    assert step(skipped, wrapper, torch.inf) == torch.float16
    step(skipped, wrapper)
    step(clean, wrap(clean, optimizer, **settings))
    torch.testing.assert_close(skipped.state_dict(), clean.state_dict())
    assert not torch.equal(clean[0].weight, layers(device)[0].weight)


def test_amp_on_a_cpu_is_bf16_with_no_scaler():
    layer = layers()
    wrapper = wrap(layer, dict(type="SGD"), type="AmpOptimWrapper", loss_scale="dynamic")
    assert step(layer, wrapper) == torch.bfloat16
    assert not wrapper.loss_scaler.is_enabled()


def test_one_cycles_peak_follows_the_batch_and_each_multiplier():
    multiplier = dict(custom_keys={"0.": dict(lr_mult=0.1)})
    wrapper = wrap(layers(), dict(type="SGD"), paramwise_cfg=multiplier)
    cycle = dict(type="OneCycleLR", eta_max=0.4)
    optim.fit_rate(wrapper, [cycle], dict(enable=True, base_batch_size=8), batch=4)
    assert cycle["eta_max"] == pytest.approx([0.02] * 2 + [0.2] * 5)


@pytest.mark.parametrize(("optimiser", "factor"), [("SGD", 1 / 4), ("AdamW", 1 / 2)])
def test_the_rate_follows_the_batch_and_the_warm_up_the_run(shapes, tmp_path, optimiser, factor):
    config = tmp_path / "config.py"
    config.write_text(
        f"_base_ = {str(MICRO)!r}\nauto_scale_lr = dict(base_batch_size=8)\n"
        f"optim_wrapper = dict(optimizer=dict(_delete_=True, type='{optimiser}', lr=0.01))\n"
        "param_scheduler = [dict(type='LinearLR', start_factor=0.001, by_epoch=False, end=500)]"
    )
    assert main(train_command(shapes, tmp_path, "--epochs", 1, config=config)) == 0
    groups = read_checkpoint(tmp_path / "last.pth").content["optimizer"]["param_groups"]
    assert groups[-1]["lr"] == pytest.approx(0.01 * factor)
