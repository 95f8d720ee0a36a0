import io
import os

import pytest
import timm
import torch
from helpers import MICRO, build

from reppoints_plugin.checkpoints.files import read_checkpoint
from reppoints_plugin.cli import main
from reppoints_plugin.config.loading import load_config
from reppoints_plugin.errors import UserError

STRIDES = (4, 8, 16, 32)
SMALL_VIT = dict(depth=3, embed_dim=24, num_heads=2)


def backbone(name, **options):
    return dict(type="reppoints_plugin.TimmBackbone", model_name=name, **options)


@pytest.mark.parametrize(
    ("name", "channels"),
    [
        ("resnet10t", [64, 128, 256, 512]),
        ("swin_tiny_patch4_window7_224", [96, 192, 384, 768]),  # channels last, fixed size
        ("vit_tiny_patch16_224", [192] * 4),  # one stride only
        ("levit_128s", [128, 128, 128, 256]),  # one input size only
        ("maxvit_pico_rw_256", [32, 64, 128, 256]),  # multiples of 256 only
    ],
)
@torch.no_grad()
def test_it_gives_four_strides_at_any_size(name, channels):
    model = build(backbone(name)).eval()
    for height, width in ((64, 96), (256, 224)):
        shapes = [level.shape[1:] for level in model(torch.zeros(1, 3, height, width))]
        assert shapes == [
            (c, height // s, width // s) for c, s in zip(channels, STRIDES, strict=True)
        ]


@torch.no_grad()
def test_a_model_of_one_size_sees_each_window_as_it_would_an_image():
    model = build(backbone("beit_base_patch16_224", img_size=64, **SMALL_VIT)).eval()
    images = torch.randn(2, 3, 96, 192)
    found = model(images)[2]
    assert found.shape == (2, 24, 6, 12)
    torch.testing.assert_close(found[1:, :, :4, 8:], model.model(images[1:, :, :64, 128:])[-1])


@torch.no_grad()
def test_the_maps_of_a_model_without_padding_stay_over_their_pixels():
    model = build(backbone("inception_v3", pretrained=False)).eval()
    for module in model.modules():
        if isinstance(module, torch.nn.Conv2d):
            module.weight.fill_(1 / module.weight[0].numel())
    image = torch.zeros(1, 3, 160, 224)
    image[..., 64:96, 128:160] = 1
    for level, stride in zip(model(image), STRIDES, strict=True):
        assert level.shape[2:] == (160 // stride, 224 // stride)
    for level, stride in zip(model(image)[:2], STRIDES, strict=False):
        mass = level[0].sum(dim=0) / level.sum()
        y = (mass.sum(dim=1) @ (torch.arange(len(mass)) + 0.5)) * stride
        x = (mass.sum(dim=0) @ (torch.arange(mass.shape[1]) + 0.5)) * stride
        assert abs(y - 80) <= stride and abs(x - 144) <= stride


def test_a_frozen_stem_keeps_its_weights_and_statistics_while_the_rest_learns():
    model = build(backbone("mobilenetv4_conv_small", norm_eval=False, freeze_stem=True))
    before = {key: value.clone() for key, value in model.state_dict().items()}
    model(torch.randn(2, 3, 64, 96))[-1].square().mean().backward()
    torch.optim.SGD(model.parameters(), lr=1, weight_decay=0.1).step()
    for key, value in model.state_dict().items():
        in_stem = key.startswith(("model.conv_stem.", "model.bn1.", "model.blocks.0."))
        if in_stem or not key.endswith(".bias"):  # a batch norm cancels the bias before it
            assert torch.equal(value, before[key]) == in_stem, key


def test_a_model_with_no_map_at_stride_4_has_no_stem_to_freeze():
    with pytest.raises(UserError, match="freeze_stem=False"):
        build(backbone("test_vit", pretrained=False, freeze_stem=True))


@pytest.mark.parametrize("name", ["hrnet_w18_small", "fastvit_t8"])
def test_every_parameter_gets_a_gradient_from_channels_last_maps(name):
    model = build(backbone(name, pretrained=False)).to(memory_format=torch.channels_last)
    maps = model(torch.randn(2, 3, 64, 96).contiguous(memory_format=torch.channels_last))
    sum(level.square().mean() for level in maps[1:]).backward()
    assert [key for key, value in model.named_parameters() if value.grad is None] == []


@pytest.mark.parametrize("name", ["fastvit_t8", "legacy_xception"])
@torch.no_grad()
def test_the_maps_are_timms_own(name):
    ours = build(backbone(name, pretrained=False)).eval()
    theirs = timm.create_model(name, features_only=True).eval()
    theirs.load_state_dict(ours.model.state_dict())
    images = torch.randn(1, 3, 64, 96)
    torch.testing.assert_close(list(ours(images)[1:]), theirs(images)[-3:])


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@torch.no_grad()
def test_dinov2_exports_for_any_size():
    onnxruntime = pytest.importorskip("onnxruntime")
    model = build(backbone("vit_small_patch14_reg4_dinov2", **SMALL_VIT)).eval()
    model.model.model.pos_embed.normal_()
    file = io.BytesIO()
    options = dict(input_names=["x"], dynamic_axes=dict(x={2: "h", 3: "w"}), opset_version=17)
    torch.onnx.export(model, (torch.zeros(1, 3, 64, 96),), file, dynamo=False, **options)
    session = onnxruntime.InferenceSession(file.getvalue())
    images = torch.randn(1, 3, 160, 608)  # the embedding of 37x37 shrinks one way, grows the other
    found = list(map(torch.from_numpy, session.run(None, dict(x=images.numpy()))))
    torch.testing.assert_close(found, list(model(images)), atol=1e-3, rtol=0)


def test_a_model_that_takes_no_image_is_refused_with_the_reason():
    with pytest.raises(UserError, match=r"cannot be a backbone.*channels"):
        build(backbone("resnet10t", in_chans=5))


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
