"""The shipped configs."""

import ast
from pathlib import Path

import mmdet
import pytest
import timm
import torch
from helpers import build, random_boxes, sample
from mmengine.config import Config
from mmengine.optim import build_optim_wrapper

from reppoints_plugin.cli import main
from reppoints_plugin.config.loading import SHIPPED, load_config, shipped_configs
from reppoints_plugin.config.parts import entries
from reppoints_plugin.config.text import to_plain

MMDET_CONFIGS = sorted((Path(mmdet.__file__).parent / ".mim/configs/reppoints").glob("*.py"))
COMPARED = [
    "model",
    "optim_wrapper",
    "param_scheduler",
    "auto_scale_lr",
    *(f"{role}_{part}" for role in ("train", "val", "test") for part in ("cfg", "dataloader")),
    "val_evaluator",
    "test_evaluator",
]
WEIGHTS = {
    "torchvision://resnet50": "hf://timm/resnet50.tv_in1k",
    "torchvision://resnet101": "hf://timm/resnet101.tv_in1k",
    "open-mmlab://resnext101_32x4d": "hf://timm/resnext101_32x4d.gluon_in1k",
}
DEFAULTS = dict(backend_args=None, allowed_border=-1, debug=False, ignore_iof_thr=-1)


def test_mmdet_has_ten_configs():
    assert len(MMDET_CONFIGS) == 10


@pytest.mark.parametrize("path", MMDET_CONFIGS, ids=lambda path: path.stem)
def test_a_published_config_equals_mmdets_but_for_the_documented_differences(path):
    ours, theirs = (
        to_plain({key: config[key] for key in COMPARED})
        for config in (load_config(path.stem), Config.fromfile(path))
    )
    model = theirs["model"]
    for entry in (model, model["bbox_head"]):
        entry["type"] = "reppoints_plugin." + entry["type"]
    start = model["backbone"]["init_cfg"]
    start["checkpoint"] = WEIGHTS[start["checkpoint"]]
    assert model["neck"].pop("in_channels") == [256, 512, 1024, 2048]
    assert model["bbox_head"].pop("point_strides") == [8, 16, 32, 64, 128]
    theirs["auto_scale_lr"]["enable"] = True
    for entry in entries(theirs):
        for key, default in DEFAULTS.items():
            assert entry.pop(key, default) == default
    assert ours == theirs


def bases(path):
    return [
        Path(Config._get_cfg_path(base, str(path))[0]) for base in Config._get_base_files(str(path))
    ]


def depth(path):
    return 1 + max(map(depth, bases(path)), default=0)


@pytest.mark.parametrize("path", shipped_configs().values(), ids=lambda path: path.stem)
def test_a_shipped_config_names_one_of_each_part_and_is_three_files_deep_at_most(path):
    assert [base.parent.name for base in bases(path)] == ["models", "data", "recipes", "_base_"]
    assert depth(path) <= 3


def test_no_shipped_file_edits_a_list_by_position():
    for path in SHIPPED.rglob("*.py"):
        nodes = ast.walk(ast.parse(path.read_text()))
        assert not any(isinstance(node, ast.Subscript) for node in nodes), path


def step_and_predict(config):
    """Take one optimiser step with untrained weights, and give the model and its detections."""
    torch.manual_seed(0)
    model = build(config.model)
    model.bbox_head.init_weights()
    optimiser = build_optim_wrapper(model, config.optim_wrapper)
    before = model.bbox_head.reppoints_pts_init_out.weight.clone()

    def batch():
        image = torch.randint(256, (3, 96, 96), dtype=torch.uint8)
        return dict(
            inputs=[image],
            data_samples=[sample(random_boxes(2, 0, (96, 96), (20, 50)), shape=(96, 96))],
        )

    assert model.train_step(batch(), optimiser)["loss"].isfinite()
    assert not torch.equal(before, model.bbox_head.reppoints_pts_init_out.weight)
    pretrained = config.model.backbone.get("init_cfg") or "model_name" in config.model.backbone
    if pretrained and "Muon" in config.optim_wrapper.optimizer.type:
        backbone = set(getattr(model.backbone, "model", model.backbone).parameters())
        for group in optimiser.optimizer.param_groups:  # the head's rate would wipe a backbone
            gentle = group["lr"] <= 1e-3
            assert gentle == (group["params"][0] in backbone)
    for settings in (model.bbox_head.test_cfg, model.final_test_cfg):
        settings.update(score_thr=-1, min_bbox_size=-1, nms_pre=20)
    with torch.no_grad():
        found = model.eval().test_step(batch())[0].pred_instances
    assert len(found) > 0
    assert found.points.shape == (len(found), 9, 2)
    return model


@pytest.mark.parametrize("name", shipped_configs())
def test_every_shipped_config_trains_a_step_and_predicts(name):
    config = load_config(name)
    strides = step_and_predict(config).bbox_head.point_strides
    assert strides[:3] == ((4, 8, 16) if "stride4" in name else (8, 16, 32))


def test_every_pretrained_name_is_one_of_timms():
    for name in shipped_configs():
        backbone = load_config(name).model.backbone
        source = backbone.get("model_name") or (backbone.get("init_cfg") or {}).get("checkpoint")
        assert source is None or source.removeprefix("hf://timm/") in timm.list_pretrained()


def test_the_configs_command_lists_each_with_a_description(capsys):
    assert main(["configs"]) == 0
    listing = capsys.readouterr().out
    for name, path in shipped_configs().items():
        assert path.read_text().startswith("# ")
        assert f"  {name}\n" in listing


def test_the_configs_command_starts_with_the_configs_for_your_own_data(capsys):
    assert main(["configs"]) == 0
    listing = capsys.readouterr().out
    names = ["reppoints-tiny_r18", "reppoints_swin-t", "reppoints-moment_r50_fpn_1x_coco"]
    places = [listing.index(f"  {name}\n") for name in [*names, "reppoints-demo_shapes"]]
    assert listing.startswith("For your own data") and places == sorted(places)
