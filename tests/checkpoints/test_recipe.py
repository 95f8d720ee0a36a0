import copy
import shutil
import signal

import pytest
import torch
from engine.runs import at_call, micro_with
from helpers import MICRO, assert_same_weights, train_command, weights

import reppoints_plugin as rp
from reppoints_plugin.checkpoints.admitted import is_recipe_hook, unadmitted
from reppoints_plugin.checkpoints.files import Checkpoint, read_checkpoint
from reppoints_plugin.checkpoints.recipe import RECIPE, keep_recipe, recipe_changes
from reppoints_plugin.cli import main
from reppoints_plugin.config.loading import load_config, shipped_configs
from reppoints_plugin.config.text import to_plain
from reppoints_plugin.engine.train_loop import TrainLoop
from reppoints_plugin.engine.val_loop import ValLoop

OTHER_RECIPE = """
train_pipeline = list(_base_.train_pipeline)
late = list(train_pipeline)
train_pipeline.insert(2, dict(type="PhotoMetricDistortion"))
train_dataloader = dict(batch_size=4)
custom_hooks = [
    dict(type="EMAHook", momentum=0.3),
    dict(type="PipelineSwitchHook", switch_epoch=6, switch_pipeline=late),
]
optim_wrapper = dict(optimizer=dict(lr=0.002), clip_grad=dict(max_norm=1))
model = dict(bbox_head=dict(residual_towers=True, loss_cls=dict(gamma=1.0)))
"""


def from_another_release(folder):
    content = torch.load(folder / "last.pth")
    del content["meta"]["release"]
    torch.save(content, folder / "last.pth")
    (folder / ".reppoints-train").unlink()
    return folder


def stop(*_):
    raise KeyboardInterrupt(signal.SIGINT)


@pytest.mark.parametrize(
    ("gained", "flags"),
    [
        (True, ["--cfg-options", "param_scheduler.1.end=12"]),  # which --epochs rescales
        (False, ["--size", 64, "--no-flip", "--tile", 64]),
    ],
    ids=["the config gained a recipe", "the config lost it"],
)
def test_a_run_ends_under_its_own_recipe(shapes, tmp_path, monkeypatch, capsys, gained, flags):
    then, now = [MICRO, micro_with(tmp_path, OTHER_RECIPE)][:: 1 if gained else -1]
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    assert main(train_command(shapes, whole, *flags, config=then)) == 0
    at_call(monkeypatch, TrainLoop, "run_epoch", 2, stop)
    assert main(train_command(shapes, broken, *flags, config=then)) == 130
    moved = shutil.copytree(shapes, tmp_path / "moved")
    resume = train_command(moved, broken, "--resume", *flags, config=now)
    assert main(resume) == 2  # within a release, it is the user who changed the config
    assert "custom_hooks changed" in capsys.readouterr().err
    from_another_release(broken)
    at_call(monkeypatch, ValLoop, "run", 1, stop)
    assert main(resume) == 130  # so the next one reads a checkpoint that this release wrote
    assert main(resume) == 0
    assert "keeps its original settings" in capsys.readouterr().out
    for name in ("last.pth", "best.pth"):
        assert_same_weights(broken / name, whole / name)
    assert (broken / "metrics.json").read_text() == (whole / "metrics.json").read_text()


@pytest.mark.parametrize(
    ("flags", "options", "message"),
    [
        (["--epochs", 3], [], "epochs changed from 2 to 3"),
        (["--batch-size", 4], [], "batch size changed from 2 to 4"),
        (["--size", 96], [], "size changed"),
        (["--no-flip"], [], "flipping changed"),
        ([], ["optim_wrapper.optimizer.lr=0.002"], "optimiser changed at lr from 0.001 to 0.002"),
        ([], ["model.bbox_head.loss_cls.gamma=3"], "model changed at bbox_head.loss_cls.gamma"),
        ([], ["model.backbone.depth=34"], "cannot resume"),
        (["--amp"], ["train_dataloader.num_workers=1", "default_hooks.logger.interval=1"], ""),
    ],
)
def test_flags_that_conflict_are_still_refused(
    shapes, finished_run, tmp_path, capsys, flags, options, message
):
    folder = from_another_release(shutil.copytree(finished_run, tmp_path / "run"))
    config = micro_with(tmp_path, OTHER_RECIPE)
    command = train_command(shapes, folder, "--resume", *flags, options=options, config=config)
    assert main(command) == (2 if message else 0)
    assert message in capsys.readouterr().err


def kept(config, options):
    """`config` once it has the recipe of a run of the micro model with these `options`."""
    stored = to_plain(load_config(MICRO, options)._cfg_dict)
    assert keep_recipe(config, Checkpoint(MICRO, dict(meta=dict(plain_config=stored))))
    return config


@pytest.mark.parametrize(
    "options",
    [
        {"train_pipeline.3.type": "mine.Step"},
        {"train_pipeline.2": dict(type="RandomResize", resize_type="mine.Step")},
        {"custom_hooks": [dict(type="EMAHook", ema_type="mine.Step")]},
        {"optim_wrapper.optimizer.type": "mine.Step"},
        {"optim_wrapper.constructor": "mine.Step"},
        {"param_scheduler.0.type": "mine.Step"},
        {"train_dataloader.sampler.type": "mine.Step"},
        {"model.neck.type": "mine.Step"},
    ],
)
def test_only_the_named_config_brings_code(options):
    with pytest.raises(rp.UserError, match=r"mine\.Step.*resolved_config\.py"):
        kept(load_config(MICRO), options)
    own = load_config(MICRO, options | {"train_cfg.max_epochs": 99})
    assert kept(own, options).train_cfg.max_epochs == 12


def test_files_imports_and_other_hooks_are_never_the_checkpoints():
    options = {
        "custom_imports": dict(imports=["mine"]),
        "custom_hooks": [dict(type="mine.Hook")],
        "train_cfg.dataloader": dict(collate_fn="mine.collate"),
        "train_dataloader.collate_fn": "mine.collate",
        "train_dataloader.dataset": dict(type="mine.Dataset", ann_file="mine.json"),
        "train_pipeline.0.backend_args": dict(backend="mine"),
        "model.backbone.init_cfg": dict(_delete_=True, type="Pretrained", checkpoint="mine.pth"),
    }
    own = {"custom_hooks": [dict(type="NumClassCheckHook")]}
    assert kept(load_config(MICRO, own), options).to_dict() == load_config(MICRO, own).to_dict()


def test_a_later_release_can_resume_every_shipped_recipe():
    """If this fails, add the new part to admitted.yaml, or the new key to RECIPE."""
    placement = {"custom_imports", "default_scope", "runner_type", "default_hooks", "env_cfg"}
    placement |= {"visualizer", "log_processor", "log_level", "randomness", "load_from", "resume"}
    placement |= {
        "val_dataloader",
        "test_dataloader",
        "tta_scales",
        "val_cfg",
        "test_cfg",
        "val_evaluator",
        "test_evaluator",
    }
    copies = {"norm_cfg", "train_pipeline", "test_pipeline"}
    copies.add("images_in_a_run")  # a run stores the number of epochs that follows from it
    for name in shipped_configs():
        config = to_plain(load_config(name)._cfg_dict)
        assert config.keys() - placement - copies <= {key.split(".")[0] for key in RECIPE}, name
        for key in ("train_cfg", "optim_wrapper"):
            parts = config[key].keys() - {"type", "val_interval"}
            assert {f"{key}.{part}" for part in parts} <= RECIPE.keys(), name
        hooks = config.get("custom_hooks", [])
        assert all(map(is_recipe_hook, hooks)), name
        assert not list(unadmitted(hooks, "custom_hooks", trusted=[])), name
        later = load_config(MICRO)
        later.model.backbone = copy.deepcopy(config["model"]["backbone"])
        assert keep_recipe(later, Checkpoint(MICRO, dict(meta=dict(plain_config=config))))
        assert later.train_dataloader.dataset == config["train_dataloader"]["dataset"], name


def test_both_checkpoints_hold_the_averaged_weights_that_were_validated(
    shapes, checkpoint, tmp_path
):
    config = micro_with(tmp_path, "custom_hooks = [dict(type='EMAHook', momentum=0.3)]")
    run = rp.train(config, shapes, epochs=1, weights=checkpoint, work_dir=tmp_path / "run")
    assert_same_weights(run.best, run.last)
    key = "bbox_head.reppoints_cls_out.weight"
    latest = read_checkpoint(run.last).content["ema_state_dict"][f"module.{key}"]
    assert not torch.equal(weights(run.last)[key], latest)
    # At a rate of 0, a run validates the weights that it was given.
    still = {"optim_wrapper.optimizer.lr": 0, "model.backbone.norm_eval": True}
    again = rp.train(
        config, shapes, epochs=1, weights=run.last, cfg_options=still, work_dir=tmp_path / "again"
    )
    assert again.metrics["val/loss"] == pytest.approx(run.metrics["val/loss"], rel=1e-6)


@pytest.mark.parametrize("sparse", [False, True])
def test_nms_pre_is_in_the_recipe_of_a_sparse_head_only(sparse):
    before, now = (
        load_config(MICRO, {"model.bbox_head.sparse": sparse, "model.test_cfg.nms_pre": count})
        for count in (1000, 50)
    )
    assert (
        recipe_changes(before, now) == ["model.test_cfg.nms_pre changed from 1000 to 50"] * sparse
    )
