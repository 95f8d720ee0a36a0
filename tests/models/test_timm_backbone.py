import os

import pytest
import torch
from helpers import MICRO, build

from reppoints_plugin.checkpoints.files import read_checkpoint
from reppoints_plugin.cli import main
from reppoints_plugin.config.loading import load_config
from reppoints_plugin.errors import UserError

timm = pytest.importorskip("timm")


def backbone(name, **options):
    return dict(type="reppoints_plugin.TimmBackbone", model_name=name, **options)


@pytest.mark.parametrize(
    ("name", "channels"),
    [
        ("resnet10t", [64, 128, 256, 512]),
        ("swin_tiny_patch4_window7_224", [96, 192, 384, 768]),  # channels last, fixed size
        ("vit_tiny_patch16_224", [192] * 4),  # one stride only
    ],
)
@torch.no_grad()
def test_it_gives_four_strides_at_any_size(name, channels):
    model = build(backbone(name)).eval()
    for height, width in ((64, 96), (256, 224)):
        shapes = [level.shape[1:] for level in model(torch.zeros(1, 3, height, width))]
        strides = (4, 8, 16, 32)
        assert shapes == [
            (c, height // s, width // s) for c, s in zip(channels, strides, strict=True)
        ]


def test_normalisation_follows_the_backbone_unless_the_user_chose_one():
    config = load_config(MICRO)
    config.model.backbone = backbone("tf_mobilenetv3_small_075")
    preprocessor = build(config.model).data_preprocessor
    assert (
        preprocessor.mean.flatten().tolist() == preprocessor.std.flatten().tolist() == [127.5] * 3
    )
    config.model.data_preprocessor.mean = [1, 2, 3]
    assert build(config.model).data_preprocessor.mean.flatten().tolist() == [1, 2, 3]


def test_an_unknown_name_is_explained():
    with pytest.raises(UserError, match="list_models"):
        build(backbone("resnet_nineteen"))


@pytest.mark.skipif("REPPOINTS_TEST_DOWNLOADS" not in os.environ, reason="downloads weights")
def test_a_two_line_config_trains_from_the_pretrained_weights(tmp_path, shapes):
    name = "resnet18.a1_in1k"
    config = tmp_path / "mine.py"
    config.write_text(
        "_base_ = 'reppoints_plugin::finetune/reppoints-tiny_r18.py'\n"
        f"model = dict(backbone=dict(type='reppoints_plugin.TimmBackbone', model_name='{name}'))\n"
    )
    flags = ["--data", str(shapes), "--epochs", "1", "--work-dir", str(tmp_path / "run")]
    assert main(["train", str(config), *flags]) == 0
    trained = read_checkpoint(tmp_path / "run" / "last.pth").content["state_dict"]
    published = timm.create_model(name, pretrained=True).state_dict()
    frozen, learnt = "layer3.0.bn1.running_var", "layer3.0.conv1.weight"
    torch.testing.assert_close(trained[f"backbone.model.{frozen}"], published[frozen])
    assert 0 < (trained[f"backbone.model.{learnt}"] - published[learnt]).abs().max() < 0.01
