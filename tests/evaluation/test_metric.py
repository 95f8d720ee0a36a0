import json
import multiprocessing
import os
import sys

import numpy as np
import pytest
import torch
from data.exports import CHANGES, CLASSES, TARGETS, annotation, changed, clean, scramble, write
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from reppoints_plugin.errors import UserError
from reppoints_plugin.evaluation.metric import CocoMetric

PERFECT = {name: [(label, box, 0.9) for label, box in rows] for name, rows in TARGETS.items()}


def samples(coco, predictions):
    """Model outputs from {image name: [(label, box, score)]}."""
    ids = {i["file_name"].replace("\\", "/").split("/")[-1]: i["id"] for i in coco["images"]}
    outputs = []
    for name, rows in predictions.items():
        boxes = torch.tensor([row[1] for row in rows], dtype=torch.float32).reshape(-1, 4)
        found = dict(
            bboxes=boxes,
            labels=torch.tensor([row[0] for row in rows], dtype=torch.int64),
            scores=torch.tensor([row[2] for row in rows]),
            points=boxes.reshape(-1, 2, 2),
        )
        outputs.append(dict(img_id=ids[name], pred_instances=found))
    return outputs


def run(path, outputs, classes=CLASSES, size=None, **options):
    metric = CocoMetric(path, **options)
    metric.dataset_meta = dict(classes=classes)
    metric.process(None, outputs)
    return metric.evaluate(size or len(outputs)), metric


def score(folder, coco, predictions, **options):
    return run(write(folder / "labels.json", coco), samples(coco, predictions), **options)[0]


def noisy(seed):
    """Seven images with objects of every size, and predictions of mixed quality."""
    rng = np.random.default_rng(seed)
    coco, predictions = clean() | {"images": [], "annotations": []}, {}
    for i in range(7):
        coco["images"].append({"id": 70 - i, "file_name": f"{i}.png", "width": 400, "height": 400})
        predictions[f"{i}.png"] = []
        for _ in range(8):
            label, box = int(rng.integers(3)), rng.integers(10, 150, 4)
            more = dict(id=len(coco["annotations"]) + 1, iscrowd=int(rng.random() < 0.1))
            coco["annotations"].append(annotation(70 - i, label + 1, box.tolist(), **more))
            for noise in rng.uniform(-4, 4, (rng.integers(3), 4)):
                corners = np.concatenate([box[:2], box[:2] + box[2:]]) + noise
                predictions[f"{i}.png"].append((label, corners.tolist(), rng.random()))
    return coco, predictions


@pytest.mark.parametrize("change", CHANGES)
def test_perfect_predictions_score_1(tmp_path, change):
    metrics = score(tmp_path, changed(change), PERFECT)
    assert [metrics[f"coco/AP/{name}"] for name in CLASSES] == [1, 1, 1]
    assert metrics == score(tmp_path / "clean", clean(), PERFECT)
    assert metrics["coco/bbox_mAP"] == 1


@pytest.mark.parametrize("seed", range(10))
def test_ids_and_order_of_images_objects_and_classes_do_not_move_the_scores(tmp_path, seed):
    coco, predictions = noisy(seed)
    expected = score(tmp_path / "plain", coco, predictions)
    assert 0.1 < expected["coco/bbox_mAP"] < 0.9
    moved = np.random.default_rng(seed).permutation(3).tolist()
    classes = [CLASSES[moved.index(label)] for label in range(3)]
    relabelled = {
        name: [(moved[label], *rest) for label, *rest in rows]
        for name, rows in reversed(predictions.items())
    }
    found = score(tmp_path, scramble(coco, seed), relabelled, classes=classes)
    assert found == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("digits", [1, 9], ids=["tied scores", "distinct scores"])
def test_pycocotools_gives_the_same_table_from_the_written_file(tmp_path, capsys, digits):
    coco, predictions = noisy(0)
    predictions = {n: [(*r[:2], round(r[2], digits)) for r in rs] for n, rs in predictions.items()}
    path, out = write(tmp_path / "labels.json", coco), tmp_path / "predictions.json"
    metrics, metric = run(path, samples(coco, predictions), predictions_file=out)

    truth = COCO(path)
    reference = COCOeval(truth, truth.loadRes(str(out)), "bbox")
    reference.evaluate()
    reference.accumulate()
    capsys.readouterr()
    reference.summarize()
    assert metric.table + "\n" == capsys.readouterr().out
    assert list(metrics.values())[:6] == pytest.approx(reference.stats[:6], abs=1e-9)


def test_results_keep_the_users_ids_and_carry_points(tmp_path):
    coco = changed("image ids as text")
    coco["annotations"].clear()
    coco["categories"][0]["id"] = "c-9"
    out = tmp_path / "predictions.json"
    found = {"c.png": [(0, (30, 5, 50, 15), 0.5)]}
    assert score(tmp_path, coco, found, predictions_file=out, format_only=True) == {}
    assert json.loads(out.read_text()) == [
        {
            "image_id": "frame-3",
            "category_id": "c-9",
            "bbox": [30, 5, 20, 10],
            "score": 0.5,
            "points": [[30, 5], [50, 15]],
        }
    ]


def test_ap_is_under_the_right_name_and_classes_without_objects_are_left_out(tmp_path):
    only_dogs = {name: [row for row in rows if row[0] == 1] for name, rows in PERFECT.items()}
    only_dogs["empty.png"] = [(3, (1, 1, 9, 9), 0.9)]
    metrics = score(tmp_path, changed("other category ids"), only_dogs, classes=[*CLASSES, "fox"])
    by_class = {key: ap for key, ap in metrics.items() if key.startswith("coco/AP/")}
    assert by_class == {"coco/AP/cat": 0, "coco/AP/dog": 1, "coco/AP/émeu": 0}
    assert metrics["coco/bbox_mAP"] == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    ("rows", "reason"),
    [
        ([], "detected nothing"),
        ([(0, (60, 0, 62, 2), 0.9)], "None of the model's 4 detections"),
        ([(0, (4, 6, 24, float("nan")), 0.9)], "4 of 4 detections are NaN"),
    ],
)
def test_model_that_finds_nothing_scores_0_with_the_reason_and_no_threshold(tmp_path, rows, reason):
    outputs = samples(clean(), dict.fromkeys(TARGETS, rows))
    metrics, metric = run(write(tmp_path / "labels.json"), outputs)
    assert metrics["coco/bbox_mAP"] == metrics["coco/AP/cat"] == 0
    assert "coco/score_thr" not in metrics
    assert reason in metric.notes[0]


def test_threshold_parts_the_right_detections_from_the_wrong(tmp_path):
    found = PERFECT | {"empty.png": [(0, (1, 1, 9, 9), 0.3)]}
    metrics, metric = run(write(tmp_path / "labels.json"), samples(clean(), found))
    assert metrics["coco/score_thr"] == pytest.approx(0.6)
    assert metric.notes == []


@pytest.mark.parametrize("edit", ["moved", "damaged", "deleted"])
def test_labels_edited_during_a_run_leave_its_scores_alone(tmp_path, edit):
    path, outputs = write(tmp_path / "labels.json"), samples(clean(), PERFECT)
    metric = CocoMetric(path)
    metric.dataset_meta = dict(classes=CLASSES)
    if edit == "moved":
        write(path, clean() | {"annotations": [annotation(4, 1, [1, 1, 9, 9])]})
    elif edit == "damaged":
        path.write_text("{")
    else:
        path.unlink()
    metric.process(None, outputs)
    assert metric.evaluate(len(outputs))["coco/bbox_mAP"] == 1


def test_only_the_images_that_the_model_saw_are_scored(tmp_path):
    path = write(tmp_path / "labels.json")
    metrics, metric = run(path, samples(clean(), {"b.png": PERFECT["b.png"]}))
    assert metrics["coco/bbox_mAP"] == 1 and "1 of its 4 images" in metric.notes[0]
    assert run(path, samples(clean(), {"b.png": PERFECT["b.png"]}), part="val")[1].notes == []
    with pytest.raises(UserError, match="have no objects"):
        run(path, samples(clean(), {"empty.png": []}))


# Capped, recall stops at 100/125, and so reaches 81 of COCO's 101 recall levels.
@pytest.mark.parametrize(("cap", "expected"), [(100, 81 / 101), (125, 1)])
def test_headline_ap_follows_the_cap(tmp_path, cap, expected):
    corners = [(4 * (i % 16), 4 * (i // 16)) for i in range(125)]
    coco = clean() | {"annotations": [annotation(1, 1, [x, y, 3, 3]) for x, y in corners]}
    found = {name: [] for name in TARGETS}
    found["a.png"] = [(0, (x, y, x + 3, y + 3), 0.9) for x, y in corners]
    metrics = score(tmp_path, coco, found, max_detections=cap)
    assert metrics["coco/bbox_mAP"] == metrics["coco/AP/cat"] == pytest.approx(expected)


def test_mmdet_options_are_honoured(tmp_path):
    options = dict(classwise=True, iou_thrs=0.5, metric_items=["mAP_50", "AR@300"])
    prefix = str(tmp_path / "out")
    metrics = score(
        tmp_path, clean(), PERFECT, proposal_nums=[300], outfile_prefix=prefix, **options
    )
    assert metrics["coco/bbox_AR@300"] == metrics["coco/dog_precision"] == 1
    assert len(json.loads((tmp_path / "out.bbox.json").read_text())) == 5


@pytest.mark.parametrize("ious", [0, [0.5, 50], []])
def test_impossible_iou_thresholds_are_refused(tmp_path, ious):
    with pytest.raises(UserError, match="iou_thrs"):
        CocoMetric(write(tmp_path / "labels.json"), iou_thrs=ious)


def test_results_file_is_the_same_when_written_in_blocks(tmp_path, monkeypatch):
    score(tmp_path, clean(), PERFECT, predictions_file=tmp_path / "whole.json")
    monkeypatch.setattr("reppoints_plugin.evaluation.results_file._BLOCK", 2)
    score(tmp_path, clean(), PERFECT, predictions_file=tmp_path / "blocks.json")
    assert (tmp_path / "blocks.json").read_bytes() == (tmp_path / "whole.json").read_bytes()


def test_predictions_on_other_data_are_refused(tmp_path):
    path, outputs = write(tmp_path / "labels.json"), samples(clean(), PERFECT)
    for wrong in ({"img_id": 77}, {"ori_shape": (480, 640)}):
        with pytest.raises(UserError, match="same ann_file"):
            run(path, [outputs[0] | wrong])
    with pytest.raises(UserError, match="more classes"):
        run(path, outputs, classes=CLASSES[:2])


def score_as_rank(rank, folder, outputs, answers):
    os.chdir(folder)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    padded = [*outputs, outputs[0]]  # as mmengine's sampler does
    answers.put(run(folder / "labels.json", padded[rank::2], size=len(outputs))[0])
    torch.distributed.destroy_process_group()


@pytest.mark.skipif(sys.platform != "linux", reason="forks, to skip importing mmdet again")
def test_two_processes_score_an_odd_set_as_one_does_with_no_shared_folder(tmp_path):
    coco, predictions = noisy(0)
    expected = score(tmp_path, coco, predictions)
    context = multiprocessing.get_context("fork")
    answers = context.Queue()
    for rank in range(2):
        arguments = rank, tmp_path, samples(coco, predictions), answers
        context.Process(target=score_as_rank, args=arguments, daemon=True).start()
    assert [answers.get(timeout=120) for _ in range(2)] == [expected, expected]
    assert not (tmp_path / ".dist_test").exists()


def test_oriented_detections_are_scored_and_written_with_their_corners(tmp_path):
    coco = clean() | dict(annotations=[annotation(1, 1, [0, 10, 40, 40])])
    coco["images"] = [dict(id=1, file_name="a.png", width=100, height=80)]
    # A diamond with the label's centre and diagonals of 60. It covers 1,400 of the label's 1,600
    # pixels, so its IoU is 1,400 / 2,000. Its clipped hull would have 1,600 / 3,000.
    corners = torch.tensor([[[20.0, 0], [50, 30], [20, 60], [-10, 30]]])
    found = dict(bboxes=torch.tensor([[0.0, 0, 50, 60]]), corners=corners)
    found |= dict(labels=torch.tensor([0]), scores=torch.tensor([0.5]))
    sample = dict(img_id=1, ori_shape=(80, 100), pred_instances=found)
    files = dict(predictions_file=tmp_path / "p.json", report_file=tmp_path / "r.html")
    metrics, metric = run(
        write(tmp_path / "a.json", coco), [sample], iou_thrs=[0.69, 0.71], **files
    )
    assert (metrics["coco/bbox_mAP"], metrics["coco/dota_mAP_50"]) == (0.5, 1)
    assert metric.table.splitlines()[12:] == [" DOTA's AP50, at 11 levels of recall = 1.000"]
    (row,) = json.loads((tmp_path / "p.json").read_text())
    assert (row["bbox"], row["corners"]) == ([0, 0, 50, 60], corners[0].tolist())
    assert "coco/dota_mAP_50" not in score(tmp_path / "upright", clean(), PERFECT)
