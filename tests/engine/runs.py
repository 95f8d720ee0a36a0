"""What the tests of whole runs share."""

import os
import signal

import pytest
import torch
from helpers import MICRO

from reppoints_plugin.config.loading import load_config
from reppoints_plugin.engine.runner import Runner

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def shapes_config(shapes, folder, options=None):
    """The config of one epoch of the micro model, on a CPU, that names the shapes' files."""
    settings = {"work_dir": str(folder), "train_cfg.max_epochs": 1, "device": "cpu"}
    settings["model.bbox_head.num_classes"] = 3
    for role in ("train", "val", "test"):
        labels = str(shapes / "annotations" / f"{role}.json")
        source = dict(data_root=None, ann_file=labels, data_prefix=dict(img=str(shapes / "images")))
        settings[f"{role}_dataloader.dataset"] = source
        if role != "train":
            settings[f"{role}_evaluator.ann_file"] = labels
    return load_config(MICRO, settings | (options or {}))


def runner_for(shapes, folder, options=None, validate=True):
    config = shapes_config(shapes, folder, options)
    if not validate:
        config.val_cfg = config.val_dataloader = config.val_evaluator = None
    return Runner.from_cfg(config)


def at_call(monkeypatch, owner, name, number, action):
    """Run `action` before the given call of a function, counting from 1."""
    original, calls = getattr(owner, name), []

    def counted(*args, **kwargs):
        calls.append(None)
        if len(calls) == number:
            action(*args)
        return original(*args, **kwargs)

    monkeypatch.setattr(owner, name, counted)


def ctrl_c(*_):
    os.kill(os.getpid(), signal.SIGINT)


def micro_with(folder, *lines):
    """Write a config that adds `lines` to the micro model's."""
    config = folder / "changed.py"
    config.write_text("\n".join([f"_base_ = {str(MICRO)!r}", *lines]), encoding="utf-8")
    return config
