import json

import numpy as np
import pytest
from helpers import CLASSES, untrained_checkpoint
from PIL import Image

from reppoints_plugin import Detector
from reppoints_plugin.cli import main
from reppoints_plugin.inference.onnx.graph import WholeDetector

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

DINOV2 = dict(model_name="vit_small_patch14_reg4_dinov2", depth=4, embed_dim=24, num_heads=2)


def export(checkpoint):
    out = checkpoint.with_suffix(".onnx")
    assert main(["export", str(checkpoint), "--out", str(out)]) == 0
    return out


def picture(width, height):
    blobs = np.random.default_rng(1).integers(0, 256, (7, 7, 3), dtype=np.uint8)
    return np.array(Image.fromarray(blobs).resize((width, height), Image.Resampling.BICUBIC))


def run(path, image):
    names = ["boxes", "scores", "labels", "points"]
    return onnxruntime.InferenceSession(path).run(names, {"image": image})


@pytest.fixture(scope="module")
def exported(checkpoint):
    return export(checkpoint)


def test_the_file_has_standard_operators_and_the_class_names(exported):
    model = onnx.load(exported)
    onnx.checker.check_model(model)
    assert {node.domain for node in model.graph.node} == {""}
    assert json.loads(model.metadata_props[0].value) == list(CLASSES)
    assert [output.name for output in model.graph.output] == ["boxes", "scores", "labels", "points"]


def test_an_image_that_needs_no_resizing_gives_exactly_pytorchs_detections(exported, checkpoint):
    image = picture(128, 75)
    expected = Detector.load(checkpoint, score_thr=0.05)(image)
    boxes, scores, labels, points = run(exported, image)
    assert len(boxes) > 10
    np.testing.assert_array_equal(labels, expected.labels)
    np.testing.assert_allclose(scores, expected.scores, atol=1e-3)
    np.testing.assert_allclose(boxes, expected.boxes, atol=0.1)
    np.testing.assert_allclose(points, expected.points, atol=0.1)


@pytest.mark.parametrize("size", [(16, 16), (2000, 20), (20, 2000)])
def test_odd_sizes_give_pytorchs_best_detection(exported, checkpoint, size):
    expected = Detector.load(checkpoint, score_thr=0.05)(picture(*size))
    boxes, *_ = run(exported, picture(*size))
    assert np.abs(boxes - expected.boxes[0]).max(axis=1).min() < max(size) / 100


def test_no_detections_give_empty_arrays(tmp_path):
    strict = untrained_checkpoint(tmp_path / "m.pth", {"model.test_cfg.score_thr": 0.99999})
    outputs = run(export(strict), picture(90, 60))
    assert [output.shape for output in outputs] == [(0, 4), (0,), (0,), (0, 9, 2)]


@pytest.mark.parametrize(
    "options",
    [
        {"model.bbox_head.transform_method": "exact_minmax", "model.bbox_head.verification": True},
        {"model.bbox_head.transform_method": "minmax", "model.bbox_head.use_grid_points": True},
        {
            "model.backbone.depth": 50,
            "model.backbone.dcn": dict(type="DCN", deform_groups=1),
            "model.backbone.stage_with_dcn": (False, False, False, True),
        },
        {"model.backbone": dict(_delete_=True, type="reppoints_plugin.TimmBackbone", **DINOV2)},
        {"model.backbone": dict(_delete_=True, type="reppoints_plugin.VitPyramid", **DINOV2)},
    ],
    ids=["v2", "box baseline", "deformable backbone", "DINOv2", "ViT pyramid"],
)
def test_other_models_export(tmp_path, options):
    checkpoint = untrained_checkpoint(tmp_path / "m.pth", options)
    image = picture(75, 128)
    expected = Detector.load(checkpoint, score_thr=0.05)(image)
    np.testing.assert_allclose(run(export(checkpoint), image)[0][:5], expected.boxes[:5], atol=0.1)


def test_a_graph_that_disagrees_with_pytorch_is_not_written(
    checkpoint, tmp_path, monkeypatch, capsys
):
    right = WholeDetector._network_input
    monkeypatch.setattr(WholeDetector, "_network_input", lambda *args: right(*args).flip(1))
    assert main(["export", str(checkpoint), "--out", str(tmp_path / "m.onnx")]) == 2
    assert "repeats only" in capsys.readouterr().err
    assert not (tmp_path / "m.onnx").exists()


def test_a_layer_with_no_onnx_form_gives_one_short_message(
    checkpoint, tmp_path, monkeypatch, capfd
):
    right = WholeDetector._network_input
    monkeypatch.setattr(WholeDetector, "_network_input", lambda *args: right(*args).cummax(1)[0])
    assert main(["export", str(checkpoint), "--out", str(tmp_path / "m.onnx")]) == 2
    out, err = capfd.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert "has no ONNX form" in err and "cummax" in err


def test_soft_nms_is_refused(tmp_path, capsys):
    soft = untrained_checkpoint(tmp_path / "m.pth", {"model.test_cfg.nms.type": "soft_nms"})
    assert main(["export", str(soft), "--out", str(tmp_path / "m.onnx")]) == 2
    assert "plain NMS only" in capsys.readouterr().err


def test_the_checkpoint_is_never_the_output(checkpoint):
    before = checkpoint.read_bytes()
    assert main(["export", str(checkpoint), "--out", str(checkpoint)]) == 2
    assert checkpoint.read_bytes() == before


def test_another_size_is_exported_and_printed_and_no_other_file_is_replaced(
    checkpoint, tmp_path, capsys
):
    out = tmp_path / "m.onnx"
    command = ["export", str(checkpoint), "--out", str(out), "--size", "96", "64"]
    out.write_bytes(b"someone else's model")
    assert main(command) == 2 and out.read_bytes() == b"someone else's model"
    command[3] = str(out := tmp_path / "new.onnx")
    assert main(command) == 0
    assert "96x64 pixels" in capsys.readouterr().out
    assert Detector.load(out).size == (96, 64)


@pytest.fixture(scope="module")
def oriented_file(tmp_path_factory):
    return export(untrained_checkpoint(tmp_path_factory.mktemp("obb") / "m.pth", oriented=True))


def test_an_oriented_file_has_corners_as_its_fifth_output(oriented_file):
    onnx.checker.check_model(onnx.load(oriented_file))
    session = onnxruntime.InferenceSession(oriented_file)
    assert [output.name for output in session.get_outputs()][3:] == ["points", "corners"]
    boxes, *_, corners = session.run(None, {"image": picture(90, 60)})
    hulls = np.hstack([corners.min(axis=1), corners.max(axis=1)])
    assert len(boxes) > 5
    np.testing.assert_allclose(boxes, hulls.clip(0, [90, 60, 90, 60]), atol=1e-3)


@pytest.mark.parametrize(
    ("limits", "least"),
    [({}, 10), (dict(iou=0.7, max_det=500), 101), (dict(max_det=3), 3), (dict(score_thr=1), 0)],
)
def test_an_oriented_file_gives_exactly_pytorchs_detections(oriented_file, limits, least):
    found, expected = (
        Detector.load(path, **{"score_thr": 0.05, **limits})(picture(128, 75))
        for path in (oriented_file, oriented_file.with_suffix(".pth"))
    )
    assert len(found) >= least
    np.testing.assert_array_equal(found.labels, expected.labels)
    np.testing.assert_allclose(found.scores, expected.scores, atol=1e-3)
    np.testing.assert_allclose(found.corners, expected.corners, atol=0.1)
