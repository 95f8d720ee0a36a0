import html
import json
import pickle
import random
import shutil

import numpy as np
import pytest
import torch
from helpers import MICRO, untrained_checkpoint

import reppoints_plugin as rp
from reppoints_plugin.api.scoring_data import model_facts
from reppoints_plugin.cli import main

LOW = {"model.test_cfg.score_thr": 0}


@pytest.fixture(scope="module", params=["size", "options"])
def run(request, shapes, checkpoint, tmp_path_factory):
    """A run that validated at 160 pixels, by the keyword or by an override of that one loader."""
    way = dict(size=160, cfg_options=LOW)
    if request.param == "options":
        way = dict(cfg_options={**LOW, "val_dataloader.dataset.pipeline.1.scale": (160, 160)})
    folder = tmp_path_factory.mktemp("run")
    return rp.train(MICRO, shapes, epochs=1, weights=checkpoint, work_dir=folder, **way)


@pytest.mark.parametrize("config", [None, MICRO])
def test_evaluate_gives_the_scores_that_training_reported(run, shapes, tmp_path, config):
    options = dict(config=config, split="val", cfg_options=LOW, work_dir=tmp_path)
    report = rp.evaluate(run.best, shapes, **options)
    assert report.metrics["coco/bbox_mAP"] > 0
    assert report.metrics.items() <= run.metrics.items()
    assert report.metrics == json.loads((tmp_path / "metrics.json").read_bytes())
    assert "5 images at 160 pixels" in str(report)
    assert "What to try next" in report.page and "No validation history" not in report.page
    assert html.escape((tmp_path / "report.html").read_text("utf-8")) in report._repr_html_()


@pytest.mark.parametrize("way", [dict(size=96), dict(cfg_options={"test_pipeline.1.scale": 96})])
def test_another_size_changes_the_detections(checkpoint, shapes, tmp_path, way):
    reports = [
        rp.evaluate(checkpoint, shapes, work_dir=tmp_path / str(number), **options)
        for number, options in enumerate([{}, way])
    ]
    assert [report.size for report in reports] == [(128, 128), (96, 96)]
    assert len({(report.work_dir / "predictions.json").read_bytes() for report in reports}) == 2


def test_a_runs_own_scores_are_never_replaced(finished_run, tmp_path):
    folder = shutil.copytree(finished_run, tmp_path / "run")
    with pytest.raises(rp.UserError, match=r"metrics\.json: this file would be replaced"):
        rp.evaluate(folder / "best.pth", work_dir=folder)
    assert (folder / "metrics.json").read_bytes() == (finished_run / "metrics.json").read_bytes()


def test_the_default_folder_is_reused_only_if_test_wrote_its_files(finished_run, tmp_path):
    best = shutil.copy(finished_run / "best.pth", tmp_path)
    scores = tmp_path / "test_best" / "metrics.json"
    assert rp.evaluate(best).metrics == rp.evaluate(best).metrics == json.loads(scores.read_bytes())
    scores.write_text('{"coco/bbox_mAP": 2}')
    with pytest.raises(rp.UserError, match="would be replaced"):
        rp.evaluate(best)


def test_each_result_keeps_its_own_report_with_its_warnings(finished_run, shapes, tmp_path):
    best = finished_run / "best.pth"
    leaky = rp.evaluate(best, shapes, split="train", work_dir=tmp_path)
    (warning,) = json.loads((tmp_path / "metrics.json").read_bytes())["warnings"]
    clean = rp.evaluate(best, shapes, work_dir=tmp_path)
    assert "trained on 8 of these 8 images" in warning and warning in leaky.notes
    assert "trained on 8 of these 8 images" in leaky._repr_html_()
    assert "trained on" not in clean._repr_html_() + (tmp_path / "metrics.json").read_text()


def predictions(checkpoint, shapes, folder, **options):
    report = rp.evaluate(checkpoint, shapes, work_dir=folder, cfg_options=LOW, **options)
    return report, json.loads((folder / "predictions.json").read_bytes())


def test_classes_limits_and_iou_choose_what_is_scored(finished_run, shapes, tmp_path):
    best = finished_run / "best.pth"
    whole, found = predictions(best, shapes, tmp_path)
    one, stars = predictions(best, shapes, tmp_path, classes=["Star"])
    assert one.metrics["coco/bbox_mAP"] == whole.metrics["coco/AP/star"]
    assert stars and stars == [row for row in found if row["category_id"] == 3]
    few, capped = predictions(best, shapes, tmp_path, max_det=1)
    assert len(capped) == 3 and "keeps at most 1 detections" in str(few)
    assert predictions(best, shapes, tmp_path, iou=0.01)[1] != found


def test_a_config_names_the_data_and_metrics_for_an_onnx_file(finished_run, tmp_path):
    pytest.importorskip("onnxruntime")
    model, config = tmp_path / "model.onnx", finished_run / "resolved_config.py"
    assert main(["export", str(finished_run / "best.pth"), "--out", str(model)]) == 0
    with pytest.raises(rp.UserError, match="with --data DIR"):
        rp.evaluate(model)
    metrics = [dict(type="CocoMetric"), dict(type="VOCMetric")]
    outputs = dict(out=tmp_path / "all.pkl", show_dir=tmp_path / "drawn")
    report = rp.evaluate(model, config=config, cfg_options={"test_evaluator": metrics}, **outputs)
    assert {"coco/bbox_mAP", "pascal_voc/mAP"} <= report.metrics.keys()
    assert "No validation history is stored" in report.page and "report_errors.csv" in str(report)
    assert len(pickle.loads(outputs["out"].read_bytes())) == report.images == 3
    assert len(list(outputs["show_dir"].glob("[!.]*"))) == 3


def test_a_lone_label_file_is_scored_whole_and_trained_images_are_named(
    finished_run, shapes, tmp_path
):
    shutil.copytree(shapes / "images", tmp_path / "new" / "images")
    shutil.copy(shapes / "annotations" / "val.json", tmp_path / "new" / "labels.json")
    report = rp.evaluate(finished_run / "best.pth", tmp_path / "new", work_dir=tmp_path)
    assert report.images == 5
    assert "trained" not in str(report)
    report = rp.evaluate(finished_run / "best.pth", shapes, split="train", work_dir=tmp_path)
    assert "trained" in str(report)


def test_a_config_with_training_hooks_scores(finished_run, shapes, tmp_path):
    hooks = [dict(type="EarlyStoppingHook", monitor="coco/bbox_mAP"), dict(type="EMAHook")]
    options = dict(config=MICRO, cfg_options=dict(custom_hooks=hooks), work_dir=tmp_path)
    assert rp.evaluate(finished_run / "best.pth", shapes, **options).images == 3


def test_the_cap_of_a_crowded_training_set_holds_on_any_split(shapes, tmp_path, capsys):
    checkpoint = untrained_checkpoint(tmp_path / "model.pth", {"val_evaluator.max_detections": 300})
    rp.evaluate(checkpoint, shapes)
    assert "maxDets=300" in capsys.readouterr().out


def test_options_on_the_test_loader_hold_for_the_validation_split(finished_run, tmp_path):
    options = {"test_dataloader.dataset.pipeline.1.scale": 96, "test_evaluator.prefix": "mine"}
    best = finished_run / "best.pth"
    report = rp.evaluate(best, split="val", cfg_options=options, work_dir=tmp_path)
    assert (report.images, report.size) == (5, (96, 96))
    assert "mine/bbox_mAP" in report.metrics


def test_the_cap_of_a_crowded_training_set_holds_beside_a_config(tmp_path):
    checkpoint = untrained_checkpoint(tmp_path / "model.pth", {"val_evaluator.max_detections": 300})
    found = rp.Detector.load(checkpoint, MICRO, score_thr=0)(np.zeros((128, 128, 3), np.uint8))
    assert 100 < len(found) <= 300


def test_an_option_is_honoured_or_named(checkpoint, shapes, tmp_path, capsys):
    options = {"work_dir": str(tmp_path), "val_dataloader.batch_size": 2, "load_from": "other.pth"}
    assert rp.evaluate(checkpoint, shapes, cfg_options=options).work_dir == tmp_path
    assert "no effect on scoring: val_dataloader.batch_size, load_from." in capsys.readouterr().out


def test_the_callers_random_draws_go_on_as_if_nothing_had_run(shapes, tmp_path):
    def draws(between):
        for seed in (random.seed, np.random.seed, torch.manual_seed):
            seed(7)
        between()
        return random.random(), np.random.rand(), torch.rand(1).item()

    def both():
        rp.evaluate(
            rp.train(MICRO, shapes, epochs=1, size=64, work_dir=tmp_path).best, shapes, tta=True
        )

    assert draws(both) == draws(lambda: None)


def test_weights_with_no_class_names_take_those_of_the_data(finished_run, shapes, tmp_path):
    torch.save(torch.load(finished_run / "best.pth")["state_dict"], bare := tmp_path / "bare.pth")
    _, expected = predictions(finished_run / "best.pth", shapes, tmp_path)
    assert predictions(bare, shapes, tmp_path, config=MICRO)[1] == expected
    options = {"model.bbox_head.num_classes": 3}
    assert rp.Detector.load(bare, MICRO, cfg_options=options).classes == ("0", "1", "2")


def test_detections_that_soft_nms_lowered_are_scored_as_in_validation(checkpoint, shapes, tmp_path):
    soft = {"model.test_cfg.nms.type": "soft_nms", "model.test_cfg.score_thr": 0.3}
    rp.evaluate(checkpoint, shapes, cfg_options=soft, max_det=1000, work_dir=tmp_path)
    assert (
        min(row["score"] for row in json.loads((tmp_path / "predictions.json").read_bytes())) < 0.3
    )


def test_each_command_prints_its_device_and_a_hook_keeps_every_epoch(shapes, tmp_path, capsys):
    hook = {"default_hooks.checkpoint": dict(type="CheckpointHook", interval=1)}
    options = dict(device="cpu", work_dir=tmp_path, cfg_options=hook)
    rp.train(MICRO, shapes, epochs=2, size=64, batch_size=8, **options)
    rp.evaluate(tmp_path / "epoch_1.pth", shapes, device="cpu")
    printed = capsys.readouterr().out
    assert "Device: cpu." in printed and "at 64 pixels, on cpu" in printed


def test_next_steps_get_the_whole_run_although_best_pth_ends_at_its_own_epoch(
    finished_run, tmp_path
):
    content = torch.load(finished_run / "best.pth", weights_only=True)
    best = {"epoch": 2, "coco/bbox_mAP": 0.4, "train/loss": 1.0}
    content["meta"]["history"] = [{"epoch": 1, "train/loss": 2.0}, best]
    torch.save(content, path := tmp_path / "best.pth")
    detector = rp.Detector.load(path)

    def epochs_beside(metrics):
        (tmp_path / "metrics.json").write_text(json.dumps(metrics))
        return [(row["epoch"], row["AP"]) for row in model_facts(detector, path).history]

    last = {"epoch": 9, "coco/bbox_mAP": 0.3, "best/epoch": 2, "best/coco/bbox_mAP": 0.4}
    assert epochs_beside(last) == [(2, 0.4), (9, 0.3)]
    for unrelated in (last | {"best/coco/bbox_mAP": 0.5}, {"coco/bbox_mAP": 0.3}, [], None):
        assert epochs_beside(unrelated) == [(2, 0.4)]
    facts = model_facts(detector, path)
    assert facts.planned_epochs == content["meta"]["epoch"] and facts.size == detector.size
    assert (facts.max_det, facts.is_dinov2) == (100, False)


def test_a_run_whose_test_split_has_no_labels_is_scored_on_validation(shapes, tmp_path):
    labels = shutil.copytree(shapes, tmp_path / "data") / "annotations" / "test.json"
    labels.write_text(json.dumps(json.loads(labels.read_bytes()) | dict(annotations=[])))
    best = rp.train(MICRO, tmp_path / "data", epochs=1, size=64, work_dir=tmp_path / "run").best
    assert rp.evaluate(best).images == rp.evaluate(best, tmp_path / "data").images == 5
