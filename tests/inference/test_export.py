import json
import re
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import CLASSES, untrained_checkpoint
from mmcv.image import rescale_size
from PIL import Image

import reppoints_plugin as rp
from reppoints_plugin import Detector, UserError
from reppoints_plugin.checkpoints.files import read_checkpoint, write_checkpoint
from reppoints_plugin.cli import main
from reppoints_plugin.inference.backend import Limits
from reppoints_plugin.inference.onnx.graph import WholeDetector
from reppoints_plugin.inference.onnx.resizing import Resizing

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
quantise = pytest.importorskip("reppoints_plugin.inference.onnx.quantise").quantise

DINOV2 = dict(model_name="vit_small_patch14_reg4_dinov2", depth=4, embed_dim=24, num_heads=2)


def export(checkpoint, *flags, out=None):
    out = out or checkpoint.with_suffix(".onnx")
    assert main(["export", str(checkpoint), "--out", str(out), *map(str, flags)]) == 0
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


def sources(graph, name):
    """The nodes that compute the value `name` from shapes and constants."""
    needed, nodes = {name}, []
    for node in reversed(graph.node):
        if needed & set(node.output):
            nodes.append(node)
            needed |= set() if node.op_type == "Shape" else set(node.input)
    return nodes


def test_the_size_for_resize_is_computed_with_integers_only(exported):
    # OpenVINO gets the range of a float Reciprocal wrong, and the resized image came out empty.
    graph = onnx.shape_inference.infer_shapes(onnx.load(exported)).graph
    types = {value.name: value.type.tensor_type.elem_type for value in graph.value_info}
    resize = next(node for node in graph.node if node.op_type == "Resize")
    used = {types[node.output[0]] for node in sources(graph, resize.input[3])}
    assert used == {onnx.TensorProto.INT64}


@pytest.mark.parametrize("seed", range(5))
def test_the_graph_and_detector_resize_to_the_size_that_mmcv_gives(seed):
    rng = np.random.default_rng(seed)
    for _ in range(40):
        resizing = Resizing(rng.integers(32, 1400, 2).tolist(), keep_ratio=True)
        width, height = rng.integers(60, 2000, 2).tolist()
        size = resizing.size_of(width, height)
        assert size == rescale_size((width, height), tuple(resizing.scale))
        assert resizing.size_of(*size) == size  # so the graph keeps what `Detector` has resized
        whole = SimpleNamespace(shape=None, resizing=resizing)
        assert WholeDetector._resized(whole, torch.empty(height, width, 0)).tolist() == [*size]


@pytest.fixture(scope="module")
def fixed(checkpoint, tmp_path_factory):
    return rp.export(checkpoint, tmp_path_factory.mktemp("fixed") / "m.onnx", shape=(256, 192))


def test_a_fixed_shape_gives_the_same_detections_with_fewer_nodes(fixed, exported):
    for found, expected in zip(
        *(run(f, picture(256, 192)) for f in (fixed, exported)), strict=True
    ):
        assert len(found) > 10
        np.testing.assert_allclose(found, expected, atol=0.01)
    assert len(onnx.load(fixed).graph.node) < 0.8 * len(onnx.load(exported).graph.node)


def test_no_node_is_left_that_has_only_constants_as_inputs(fixed, exported):
    for path in (fixed, exported):
        graph = onnx.load(path).graph
        constants = {tensor.name for tensor in graph.initializer} - set(Limits._fields) | {""}
        assert [node.name for node in graph.node if set(node.input) <= constants] == []


@pytest.mark.parametrize("size", [(256, 192), (1000, 750), (64, 48)])
def test_a_fixed_shape_gives_pytorchs_detections_at_its_proportions(fixed, checkpoint, size):
    found, expected = (Detector.load(path)(picture(*size)) for path in (fixed, checkpoint))
    assert len(found) > 0
    np.testing.assert_allclose(found.points, expected.points, atol=max(size) / 2000)


def test_a_fixed_shape_pads_an_image_of_other_proportions(fixed):
    detector, image = Detector.load(fixed), picture(100, 192)
    padded = np.full((192, 256, 3), (124, 116, 104), np.uint8)
    padded[:, :100] = image
    found, expected = detector(image), detector(padded)
    inside = expected[expected.boxes[:, 0] < 100]
    assert 0 < len(inside) < len(expected)
    np.testing.assert_allclose(found.points, inside.points, atol=0.01)
    np.testing.assert_allclose(found.boxes, inside.boxes.clip(0, [100, 192] * 2), atol=0.01)


def test_a_fixed_shape_that_lost_its_resize_entry_refuses_another_size(fixed, tmp_path):
    model = onnx.load(fixed)
    kept = {entry.key: entry.value for entry in model.metadata_props if entry.key != "resize"}
    onnx.helper.set_model_props(model, kept)
    onnx.save(model, tmp_path / "m.onnx")
    detector = Detector.load(tmp_path / "m.onnx")
    assert len(detector(picture(256, 192))) > 0
    with pytest.raises(UserError, match="only images of 256x192 pixels, but this one has 90x60"):
        detector(picture(90, 60))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(shape=640), "width and height"),
        (dict(shape=(0, 480)), "width and height"),
        (dict(int8=True), "Give both"),
        (dict(data="."), "Give both"),
    ],
)
def test_wrong_options_are_refused(checkpoint, tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        rp.export(checkpoint, tmp_path / "m.onnx", **options)


def test_a_tiled_model_needs_a_square_shape_and_is_calibrated_on_tiles(
    checkpoint, shapes, tmp_path, monkeypatch
):
    def calibrate(content, images):
        seen.extend(image.shape[:2] for image in images)
        raise KeyboardInterrupt

    content, tiled, seen = read_checkpoint(checkpoint).content, tmp_path / "tiled.pth", []
    write_checkpoint(tiled, content | dict(meta=content["meta"] | dict(tile=64)))
    with pytest.raises(UserError, match="Give --shape 64 64"):
        rp.export(tiled, tmp_path / "m.onnx", shape=(192, 108))
    monkeypatch.setattr("reppoints_plugin.inference.onnx.quantise.quantise", calibrate)
    with pytest.raises(KeyboardInterrupt):
        rp.export(tiled, tmp_path / "m.onnx", shape=(64, 64), int8=True, data=shapes)
    assert (seen.count((64, 64)), len(seen)) == (8 * 4, 8 * 5)


def test_int8_quantises_the_convolutions_and_prints_what_that_costs(
    checkpoint, shapes, fixed, tmp_path, capsys
):
    flags = "--int8", "--data", shapes, "--shape", 256, 192
    path = export(checkpoint, *flags, out=tmp_path / "m.onnx")
    out = capsys.readouterr().out
    assert "on 8 training images" in out
    assert re.findall(r"(\w+): AP \d\.\d+, [\d.]+ ms", out) == ["fp32", "int8"]
    graph = onnx.load(path).graph
    restored = {node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    convolutions = [node for node in graph.node if node.op_type == "Conv"]
    assert len(convolutions) > 20 and all(set(n.input[:2]) <= restored for n in convolutions)
    found, expected = (Detector.load(f)(shapes / "images" / "val_0001.png") for f in (path, fixed))
    assert found.cells is not None and found.classes == CLASSES
    assert found.scores[:5] == pytest.approx(expected.scores[:5], abs=0.05)


@pytest.mark.parametrize("shape", [None, (128, 96)], ids=["any size", "fixed shape"])
def test_int8_leaves_out_only_the_convolutions_whose_size_the_graph_reads(tmp_path, shape):
    # OpenVINO gave wrong values for those. With no norm in the neck, the head reads their size.
    checkpoint = untrained_checkpoint(tmp_path / "m.pth", {"model.neck.norm_cfg": None})
    content = rp.export(checkpoint, tmp_path / "m.onnx", shape=shape).read_bytes()
    nodes = onnx.load_from_string(quantise(content, [picture(128, 96)])).graph.node
    restored = {node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
    left_out = [n.name for n in nodes if n.op_type == "Conv" and n.input[1] not in restored]
    assert any(name.startswith("/neck/fpn_convs") for name in left_out) == (shape is None)
    assert not any(name.startswith("/backbone/") for name in left_out)
    assert sum(node.op_type == "Resize" and node.name == "/Resize" for node in nodes) == (not shape)


def test_no_detections_give_empty_arrays(tmp_path):
    strict = untrained_checkpoint(tmp_path / "m.pth", {"model.test_cfg.score_thr": 0.99999})
    outputs = run(export(strict), picture(90, 60))
    assert [output.shape for output in outputs] == [(0, 4), (0,), (0,), (0, 9, 2)]


@pytest.mark.parametrize(
    "options",
    [
        {"model.bbox_head.transform_method": "exact_minmax", "model.bbox_head.verification": True},
        {"model.bbox_head.sparse": True},
        {"model.test_cfg.nms.class_agnostic": True, "model.test_cfg.min_bbox_size": 30},
        {"model.bbox_head.transform_method": "minmax", "model.bbox_head.use_grid_points": True},
        {
            "model.backbone.depth": 50,
            "model.backbone.dcn": dict(type="DCN", deform_groups=1),
            "model.backbone.stage_with_dcn": (False, False, False, True),
        },
        {"model.backbone": dict(_delete_=True, type="reppoints_plugin.TimmBackbone", **DINOV2)},
        {"model.backbone": dict(_delete_=True, type="reppoints_plugin.VitPyramid", **DINOV2)},
    ],
    ids=[
        "v2",
        "sparse",
        "NMS options",
        "box baseline",
        "deformable backbone",
        "DINOv2",
        "ViT pyramid",
    ],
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
    assert "finds only" in capsys.readouterr().err
    assert not (tmp_path / "m.onnx").exists()


def test_a_graph_that_resizes_wrongly_is_not_written(checkpoint, tmp_path, monkeypatch):
    def cropped(self, image, size, padded):  # right only for an image that is resized already
        return right(self, image[: size[1], : size[0]], size, padded)

    right = WholeDetector._network_input
    monkeypatch.setattr(WholeDetector, "_network_input", cropped)
    with pytest.raises(UserError, match="finds only"):
        rp.export(checkpoint, tmp_path / "m.onnx")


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
