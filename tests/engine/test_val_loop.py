import json
import shutil
from unittest import mock

import pytest
import torch
from engine.runs import runner_for
from helpers import sample
from mmengine.dataset import pseudo_collate
from PIL import Image

from reppoints_plugin.engine import val_loop
from reppoints_plugin.inference.adapters import labelled_sample
from reppoints_plugin.inference.passes import pass_pixels


def validate(data, checkpoint, folder, alone=False, labels_at=None):
    """Give the scores, each image's detections, and the size of each pass."""
    options = {"model.test_cfg.score_thr": 0.01, "load_from": str(checkpoint)}
    runner = runner_for(data, folder, options)
    pixels = 1 if alone else pass_pixels(runner.device)
    steps = runner.val_dataloader.dataset.pipeline.transforms
    if labels_at is not None:
        steps.insert(labels_at, steps.pop(2))
    found, passes = [], []
    runner.detector.backbone.register_forward_pre_hook(lambda _, x: passes.append(len(x[0])))
    runner.hooks[-1].after_val_iter = lambda *_, outputs, **__: found.extend(outputs)
    with mock.patch.object(val_loop, "pass_pixels", return_value=pixels):
        return runner.val(), found, passes


@pytest.fixture(scope="module")
def unequal(shapes, tmp_path_factory):
    """The shapes, with two of the five validation images much wider."""
    data = shutil.copytree(shapes, tmp_path_factory.mktemp("unequal") / "data")
    file = data / "annotations" / "val.json"
    labels = json.loads(file.read_text())
    for image in labels["images"][1::2]:
        path = data / "images" / image["file_name"]
        Image.open(path).crop((0, 0, 192, image["height"])).save(path)
        image["width"] = 192
    file.write_text(json.dumps(labels))
    return data


def test_batches_change_no_result(unequal, checkpoint, tmp_path):
    scores, found, passes = validate(unequal, checkpoint, tmp_path, alone=True)
    batched_scores, batched, batched_passes = validate(unequal, checkpoint, tmp_path)
    assert passes == [1] * 5
    assert 1 < len(batched_passes) < 5
    for alone, together in zip(found, batched, strict=True):
        assert len(alone.pred_instances) > 0
        torch.testing.assert_close(
            alone.pred_instances.bboxes, together.pred_instances.bboxes, atol=1e-2, rtol=0
        )
    assert batched_scores == pytest.approx(scores, abs=1e-4)


def test_the_loss_does_not_depend_on_where_labels_are_loaded(shapes, checkpoint, tmp_path):
    late, early = (validate(shapes, checkpoint, tmp_path, True, at)[0]["val/loss"] for at in (2, 1))
    runner = runner_for(shapes, tmp_path, {"load_from": str(checkpoint)})
    runner.load_or_resume()
    dataset, model = runner.val_dataloader.dataset, runner.detector.eval()
    steps = dataset.pipeline.transforms
    steps.insert(1, steps.pop(2))  # so that the pipeline resizes the boxes, as in training
    batches = (model.data_preprocessor(pseudo_collate([image])) for image in dataset)
    losses = [model.parse_losses(model(**batch, mode="loss"))[0].item() for batch in batches]
    assert late == early == pytest.approx(sum(losses) / 5, rel=1e-4)


def test_oriented_labels_are_scaled_corner_by_corner_and_may_be_absent():
    diamond = dict(bbox=[4, 0, 8, 4, 4, 8, 0, 4], bbox_label=0)
    labelled = labelled_sample(sample([]).metainfo, [diamond], 8)  # by 1.5 and 1.25
    assert labelled.gt_instances.bboxes.tolist() == [[6, 0, 12, 5, 6, 10, 0, 5]]
    assert labelled_sample(sample([]).metainfo, [], 8).gt_instances.bboxes.shape == (0, 8)
