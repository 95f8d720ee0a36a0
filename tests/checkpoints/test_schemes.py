import os

import numpy as np
import pytest
import torch
from helpers import CLASSES, MICRO, build, weights
from huggingface_hub import hf_hub_download
from mmdet.apis import init_detector
from mmengine.logging import HistoryBuffer, MessageHub
from mmengine.runner import checkpoint as mmengine_checkpoint
from safetensors.torch import load_file

from reppoints_plugin.config.loading import load_config
from reppoints_plugin.errors import UserError


@pytest.mark.skipif("REPPOINTS_TEST_DOWNLOADS" not in os.environ, reason="downloads weights")
def test_imagenet_weights_arrive():
    model = build(load_config("reppoints-v1-tiny_r18").model)
    model.init_weights()
    published = load_file(hf_hub_download("timm/resnet18.tv_in1k", "model.safetensors"))
    for name, value in model.backbone.state_dict().items():
        assert torch.equal(value, published[name]), name


def initialised(**init_cfg):
    config = load_config(MICRO)
    config.model.backbone.init_cfg = dict(type="Pretrained", **init_cfg)
    backbone = build(config.model).backbone
    backbone.init_weights()
    return backbone


def test_a_failed_download_says_what_to_do(server):
    with pytest.raises(UserError, match="timm/no_such_model/resolve/main/model"):
        initialised(checkpoint="hf://timm/no_such_model")


@pytest.mark.parametrize("scheme", ["file", "http", "torchvision"])
def test_code_in_initial_weights_never_runs(server, tmp_path, monkeypatch, scheme):
    class MakeFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save(dict(state_dict={}, extra=MakeFolder()), tmp_path / "bad.pth")
    server.files["/bad.pth"], url = (tmp_path / "bad.pth").read_bytes(), f"{server.url}/bad.pth"
    monkeypatch.setattr(mmengine_checkpoint, "get_torchvision_models", lambda: dict(bad=url))
    sources = dict(file=str(tmp_path / "bad.pth"), http=url, torchvision="torchvision://bad")
    with pytest.raises(UserError, match="would run code"):
        initialised(checkpoint=sources[scheme])
    assert not (tmp_path / "ran").exists()


def test_what_mmengines_runner_wrote_loads_in_mmdets_own_tools(checkpoint, tmp_path):
    saved, path = weights(checkpoint), str(tmp_path / "epoch_1.pth")
    logs = dict(
        log_scalars={"train/loss": HistoryBuffer([1.0], [1])},
        runtime_info=dict(best=np.float64(0.5), epoch=1),
        resumed_keys={"train/loss": True, "best": True, "epoch": True},
    )
    meta = dict(dataset_meta=dict(classes=CLASSES))
    torch.save(dict(state_dict=saved, meta=meta, message_hub=logs), path)

    backbone = initialised(checkpoint=path, prefix="backbone.")
    assert torch.equal(backbone.conv1.weight, saved["backbone.conv1.weight"])
    config = load_config(MICRO, {"model.bbox_head.num_classes": 3})
    model = init_detector(config, path, palette="coco", device="cpu")
    torch.testing.assert_close(model.state_dict(), saved)
    hub = MessageHub("resumed")
    hub.load_state_dict(mmengine_checkpoint._load_checkpoint(path)["message_hub"])
    assert hub.runtime_info == dict(epoch=1)
