import copy
import re

import numpy as np
import pytest
import torch
from helpers import MICRO, build, untrained_checkpoint, weights

from reppoints_plugin import Detector, train
from reppoints_plugin.checkpoints.files import read_checkpoint
from reppoints_plugin.checkpoints.loading import Loaded, load_for_fine_tuning, load_model
from reppoints_plugin.config.loading import load_config
from reppoints_plugin.errors import UserError


@pytest.mark.parametrize(
    ("trained", "message"),
    [
        ({"model.bbox_head.stacked_convs": 2}, "another model"),
        ({"model.bbox_head.num_points": 25}, "another model"),
        ({"model.bbox_head.num_classes": 5}, "has 5 classes, but the config asks for 3"),
    ],
)
def test_a_checkpoint_of_another_model_is_refused(tmp_path, trained, message):
    with pytest.raises(UserError, match=message):
        load_model(untrained_checkpoint(tmp_path / "other.pth", trained), MICRO)


def fine_tuned(path, classes, options=None):
    config = load_config(MICRO, {"model.bbox_head.num_classes": len(classes), **(options or {})})
    model = build(config.model)
    before = copy.deepcopy(model.bbox_head.reppoints_cls_out)
    notice = load_for_fine_tuning(model, read_checkpoint(path), classes, config)
    return Loaded(model.eval(), config, classes), before, notice


V2 = {"model.bbox_head.transform_method": "exact_minmax", "model.bbox_head.verification": True}


@pytest.mark.parametrize("options", [{}, V2])
def test_a_subset_of_the_classes_in_another_order_gives_the_same_detections(
    shapes, tmp_path, options
):
    options = options | {"model.test_cfg.max_per_img": 10_000, "model.test_cfg.nms_pre": 10_000}
    content = torch.load(untrained_checkpoint(path := tmp_path / "all.pth", options))
    content["meta"]["dataset_meta"]["classes"] = ("ellipse", "triangle", "Star")
    torch.save(content, path)
    options |= {
        "train_dataloader.dataset.metainfo.classes": ("star", "ellipse"),
        # So that the run ends with the weights that it had before its first step.
        "optim_wrapper.optimizer.lr": 0.0,
        "model.backbone.norm_eval": True,
    }
    run = train(
        MICRO, shapes, epochs=1, weights=path, work_dir=tmp_path / "run", cfg_options=options
    )
    image = np.random.default_rng(0).integers(0, 256, (96, 128, 3), dtype=np.uint8)
    before, after = (Detector.load(each, score_thr=0.05)(image) for each in (path, run.last))
    for old, new in ((2, 0), (0, 1)):
        was, now = before.labels == old, after.labels == new
        assert was.any()
        np.testing.assert_allclose(after.scores[now], before.scores[was], atol=1e-5)
        np.testing.assert_allclose(after.boxes[now], before.boxes[was], atol=1e-3)


def test_a_new_class_starts_afresh_and_the_background_keeps_its_row(tmp_path):
    softmax = {"model.bbox_head.loss_cls": dict(_delete_=True, type="CrossEntropyLoss")}
    path = untrained_checkpoint(tmp_path / "all.pth", softmax)
    loaded, before, notice = fine_tuned(path, ("star", "square"), softmax)
    saved = weights(path)["bbox_head.reppoints_cls_out.weight"]
    expected = torch.stack([before.weight[0], saved[1], saved[3]])
    assert torch.equal(loaded.model.bbox_head.reppoints_cls_out.weight, expected)
    assert re.search("1 of the 2 classes keep.*new classes are 'star'", notice)


def test_with_no_class_in_common_the_class_layer_is_new(checkpoint):
    loaded, before, notice = fine_tuned(checkpoint, ("a", "b", "c"))
    assert torch.equal(loaded.model.bbox_head.reppoints_cls_out.weight, before.weight)
    assert "class layer is replaced" in notice
