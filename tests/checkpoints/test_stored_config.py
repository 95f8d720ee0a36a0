from pathlib import Path

import pytest
import torch
from helpers import CLASSES, MICRO, untrained_checkpoint

from reppoints_plugin.checkpoints.files import Checkpoint
from reppoints_plugin.checkpoints.loading import load_model
from reppoints_plugin.checkpoints.migration import migrate
from reppoints_plugin.checkpoints.stored_config import config_for, stored_config
from reppoints_plugin.config.loading import load_config, shipped_configs
from reppoints_plugin.config.size import input_size, set_size
from reppoints_plugin.config.text import to_plain
from reppoints_plugin.errors import UserError


@pytest.mark.parametrize(
    "change",
    [
        lambda config: config["model"]["neck"].update(type="marker.Neck"),
        lambda config: config["model"]["test_cfg"]["nms"].update(type="__import__('marker')"),
        lambda config: config["model"]["neck"].update(type="CameraMotionCompensation"),
        lambda config: config["test_dataloader"]["dataset"]["pipeline"].append(
            dict(type="marker.Step")
        ),
        lambda config: config["model"]["neck"].update(_scope_="marker"),
        lambda config: config.update(custom_imports=dict(imports=["marker"])),
    ],
)
def test_a_stored_config_never_imports(checkpoint, tmp_path, monkeypatch, change):
    (tmp_path / "marker.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    content = torch.load(checkpoint)
    change(content["meta"]["plain_config"])
    torch.save(content, tmp_path / "bad.pth")
    try:
        assert load_model(tmp_path / "bad.pth").settings.classes == CLASSES
    except UserError as error:
        assert "only approved parts" in str(error)


def stored(config):
    """A checkpoint with this config, and no weights."""
    plain = config if isinstance(config, dict) else to_plain(config._cfg_dict)
    content = dict(state_dict={}, meta=dict(plain_config=plain))
    migrate(Path("model.pth"), content)
    return Checkpoint(Path("model.pth"), content)


def timm_backbone(model_name="resnet10t", **options):
    return dict(type="reppoints_plugin.TimmBackbone", model_name=model_name, **options)


@pytest.mark.parametrize(
    ("key", "value", "named"),
    [
        ("model.type", "KnowledgeDistillationSingleStageDetector", "KnowledgeDistillation"),
        ("model.backbone", timm_backbone("hf-hub:timm/resnet18"), "hf-hub:"),
        ("model.backbone", timm_backbone("local-dir:."), "local-dir:"),
        ("model.backbone", timm_backbone(pretrained_cfg=dict(file="a.pth")), "pretrained_cfg"),
        ("model.backbone.plugins", [dict(cfg=dict(type="GeneralizedAttention"))], "Generalized"),
        ("model.neck.type", "Resize", "Resize"),  # admitted, but in another place
        ("model.neck.type", "nms", "nms"),
        ("model.bbox_head.loss_cls.type", "os.FocalLoss", "os.FocalLoss"),
        ("val_dataloader.dataset.pipeline", [dict(type="LoadProposals")], "LoadProposals"),
    ],
)
def test_a_part_that_is_not_admitted_is_refused_by_name(key, value, named):
    config = load_config(MICRO)
    *parents, last = key.split(".")
    entry = config
    for parent in parents:
        entry = entry[parent]
    entry[last] = value
    with pytest.raises(UserError, match=f"uses '{named}.*--config"):
        stored_config(stored(config))


def test_nothing_that_names_another_file_or_machine_is_read_back():
    config = load_config(MICRO)
    config.model.backbone = timm_backbone(checkpoint_path="ELSEWHERE", pretrained=True)
    config.model.neck.init_cfg = dict(type="Pretrained", checkpoint="ELSEWHERE")
    config.model.pretrained = "ELSEWHERE"
    config.val_dataloader.collate_fn = dict(type="ELSEWHERE")
    dataset = config.val_dataloader.dataset
    dataset.update(proposal_file="ELSEWHERE", metainfo=dict(classes="ELSEWHERE"))
    dataset.pipeline[0].backend_args = dict(backend="ELSEWHERE")
    config.test_dataloader = dict(dataset=dict(type="ELSEWHERE", ann_file="ELSEWHERE"))
    found = stored_config(stored(config))
    assert "ELSEWHERE" not in repr(found)
    assert not found.model.backbone.pretrained


@pytest.mark.parametrize(
    "folder", sorted({path.parent.name for path in shipped_configs().values()})
)
def test_the_model_of_every_shipped_config_is_admitted_whole(folder):
    for path in shipped_configs().values():
        if path.parent.name == folder:
            config = load_config(path)
            found = stored_config(stored(config))
            config.model.backbone.pop("init_cfg", None)
            found.model.backbone.pop("init_cfg", None)
            assert found.model == config.model
            assert input_size(found) == input_size(config)


@pytest.mark.parametrize(
    ("part", "value"),
    [
        ("backbone", dict(type="MobileNetV2", out_indices=(1, 2, 4, 6))),
        ("backbone", timm_backbone("regnety_004.tv2_in1k", drop_path_rate=0.1, act_layer="silu")),
        ("bbox_head", dict(type="RepPointsHead", loss_bbox_refine=dict(type="BalancedL1Loss"))),
    ],
)
def test_common_extensions_are_admitted(part, value):
    config = load_config(MICRO)
    config.model[part] = value
    assert stored_config(stored(config)).model[part] == value


@pytest.mark.parametrize("named", [None, MICRO])
def test_a_checkpoint_is_used_at_the_size_that_it_was_validated_at(named):
    config = load_config(MICRO)
    set_size(config, 224)
    config.test_dataloader = load_config(MICRO).test_dataloader
    assert input_size(config) == (128, 128)
    assert input_size(config_for(stored(config), named)) == (224, 224)
    assert input_size(config_for(stored(config), named, size=(64, 96))) == (96, 64)


@pytest.mark.parametrize("named", [None, MICRO])
def test_flips_and_tiles_follow_the_checkpoint(checkpoint, tmp_path, named):
    assert load_model(checkpoint, named).settings.flip is True
    path = untrained_checkpoint(tmp_path / "a.pth", {"tile": 512, "train_pipeline.3.prob": 0})
    found = load_model(path, named).settings
    assert (found.flip, found.tile) == (False, 512)


def test_a_config_that_holds_itself_is_refused(checkpoint, tmp_path):
    content = torch.load(checkpoint)
    config = content["meta"]["plain_config"] = dict(model=[])
    config["model"] += [config, config]
    torch.save(content, tmp_path / "bad.pth")
    with pytest.raises(UserError, match="limit"):
        load_model(tmp_path / "bad.pth")
