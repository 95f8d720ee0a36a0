import os

import pytest
import torch
from helpers import MICRO, build
from huggingface_hub import constants, hf_hub_download
from safetensors.torch import load_file

from reppoints_plugin.cli import main
from reppoints_plugin.config.loading import load_config


@pytest.mark.skipif("REPPOINTS_TEST_DOWNLOADS" not in os.environ, reason="downloads weights")
def test_imagenet_weights_arrive():
    model = build(load_config("reppoints-v1-tiny_r18").model)
    model.init_weights()
    published = load_file(hf_hub_download("timm/resnet18.tv_in1k", "model.safetensors"))
    for name, value in model.backbone.state_dict().items():
        assert torch.equal(value, published[name]), name


def test_a_failed_download_says_what_to_do(shapes, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    start = "model.backbone.init_cfg"
    options = [f"{start}.type=Pretrained", f"{start}.checkpoint=hf://timm/no_such_model"]
    config = tmp_path / "config.py"
    config.write_text(
        f"_base_ = {str(MICRO)!r}\nmodel = dict(backbone=dict(init_cfg=dict(_delete_=True)))"
    )
    flags = ["--data", str(shapes), "--work-dir", str(tmp_path), "--cfg-options", *options]
    assert main(["train", str(config), *flags]) == 2
    message = capsys.readouterr().err
    assert "timm/no_such_model" in message
    assert f"{start}=None" in message
