import pytest
import torch
from helpers import build
from mmengine.optim import build_optim_wrapper

import reppoints_plugin as rp
from reppoints_plugin.config.loading import load_config
from reppoints_plugin.config.scratch import fit_untrained_backbone
from reppoints_plugin.errors import UserError

DINOV2 = "vit_small_patch14_reg4_dinov2"
SMALL = dict(depth=6, embed_dim=32, num_heads=2)
SHRUNK = {f"model.backbone.{key}": value for key, value in dict(SMALL, frozen_stages=2).items()}


def pyramid(name=DINOV2, **options):
    return build(dict(type="reppoints_plugin.VitPyramid", model_name=name, **options))


@pytest.mark.parametrize(
    "name",
    [DINOV2, "vit_tiny_patch16_224", "deit3_small_patch16_224", "eva02_tiny_patch14_224"],
)
@pytest.mark.parametrize("size", [(64, 96), (75, 41)])
def test_it_gives_four_strides_at_any_size_and_trains_every_weight(name, size):
    model = pyramid(name, **SMALL)
    maps = model(torch.randn(2, 3, *size))
    wanted = [tuple(-(-side // stride) for side in size) for stride in (4, 8, 16, 32)]
    assert [level.shape[2:] for level in maps] == wanted
    sum(level.square().sum() for level in maps[1:]).backward()
    assert [name for name, weight in model.named_parameters() if weight.grad is None] == []


def test_it_reads_evenly_spaced_blocks_up_to_the_last():
    assert pyramid(embed_dim=8, num_heads=1).taken == [2, 5, 8, 11]
    assert pyramid(depths=1, **SMALL).taken == [5]
    assert pyramid(depths=6, **SMALL).taken == [0, 1, 2, 3, 4, 5]


@torch.no_grad()
def test_the_plain_attention_of_a_cpu_in_bf16_gives_the_same_maps():
    model, images = pyramid(init_values=1.0, **SMALL).eval(), torch.randn(1, 3, 64, 96)
    with torch.autocast("cpu"):
        mixed = model(images)[2]
    assert not model.model.blocks[0].attn.fused_attn
    torch.testing.assert_close(mixed.float(), model(images)[2], atol=0.05, rtol=0)


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("resnet18", {}, "TimmBackbone takes other models"),
        ("no_such_vit", {}, "lists the names"),
        (DINOV2, dict(SMALL, depths=7), "has 6 blocks"),
        (DINOV2, dict(SMALL, frozen_stages=6), "has 6 blocks"),
    ],
)
def test_what_it_cannot_use_is_refused(name, options, cause):
    with pytest.raises(UserError, match=cause):
        pyramid(name, **options)


def rates(config):
    model = build(config.model)
    groups = build_optim_wrapper(model, config.optim_wrapper).optimizer.param_groups
    rate_of = {group["params"][0]: group["lr"] for group in groups}
    return {name: rate_of.get(weight) for name, weight in model.backbone.named_parameters()}


def test_each_block_learns_more_slowly_than_the_next_and_new_layers_at_the_full_rate():
    options = {"optim_wrapper.paramwise_cfg.layer_decay": 0.5}
    config = load_config("reppoints_dinov2-s", SHRUNK | options)
    found, full = rates(config), config.optim_wrapper.optimizer.lr
    top = found["model.norm.weight"]
    blocks = [found[f"model.blocks.{number}.attn.qkv.weight"] for number in range(6)]
    assert top < full / 20
    assert blocks == [None, None, top / 8, top / 4, top / 2, top]
    assert found["model.pos_embed"] is None
    assert found["mix.weight"] == found["stem.0.conv.weight"] == full


def test_with_no_pretrained_weights_everything_learns_at_the_full_rate():
    config = load_config("reppoints_dinov2-s", SHRUNK | {"model.backbone.pretrained": False})
    fit_untrained_backbone(config, has_weights=False)
    assert set(rates(config).values()) == {config.optim_wrapper.optimizer.lr}


def test_its_checkpoint_scores_with_no_config_as_it_did_in_training(shapes, tmp_path):
    options = SHRUNK | {"model.backbone.pretrained": False, "model.test_cfg.score_thr": 0}
    run = rp.train(
        "reppoints_dinov2-s", shapes, work_dir=tmp_path, epochs=1, size=96, cfg_options=options
    )
    scores = rp.evaluate(run.last, shapes, split="val").metrics
    assert scores["coco/bbox_mAP"] == run.metrics["coco/bbox_mAP"]
    assert len(rp.Detector.load(run.last)(next((shapes / "images").glob("*.png")), 0)) > 0
