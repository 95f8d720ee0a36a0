import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from helpers import CLASSES
from PIL import Image

from reppoints_plugin import Detector, evaluate
from reppoints_plugin.checkpoints.loading import load_model
from reppoints_plugin.errors import UserError
from reppoints_plugin.inference.torch_backend import TorchBackend

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")


@pytest.fixture(scope="module")
def exported(checkpoint, tmp_path_factory):
    from reppoints_plugin.inference.onnx.export import to_onnx

    path = tmp_path_factory.mktemp("onnx") / "model.onnx"
    loaded = load_model(checkpoint, device="cpu", size=96)
    loaded = loaded._replace(settings=replace(loaded.settings, score_thr=0.625, tile=96))
    loaded.model.final_test_cfg.score_thr = 0.4
    path.write_bytes(to_onnx(Detector(TorchBackend(loaded)), path))
    return path


@pytest.fixture
def changed(exported, tmp_path):
    def save(change):
        model = onnx.load(exported)
        change(model)
        (tmp_path / "changed.onnx").write_bytes(model.SerializeToString())
        return tmp_path / "changed.onnx"

    return save


def test_the_file_carries_the_checkpoints_settings(exported):
    detector = Detector.load(exported, device="cpu", size=96)
    assert (detector.classes, detector.size) == (CLASSES, (96, 96))
    assert (detector.score_thr, detector.tile) == (0.625, 96)
    assert Detector.load(exported, tile=0).tile is None


def test_it_gives_pytorchs_detections_below_the_exported_threshold_too(exported, checkpoint, photo):
    image = photo(96, 64)
    found, expected = (Detector.load(path, size=96)(image, 0.05) for path in (exported, checkpoint))
    assert expected.scores.min() < 0.4
    for field in ("labels", "scores", "boxes", "points", "initial_points", "cells"):
        np.testing.assert_allclose(getattr(found, field), getattr(expected, field), atol=0.01)


def test_its_tiles_give_pytorchs_best_detections(exported, checkpoint, photo):
    found = Detector.load(exported)(photo(240, 96), 0.05)
    expected = Detector.load(checkpoint, size=96, tile=96)(photo(240, 96))[:10]
    assert np.abs(expected.boxes[:, None] - found.boxes).max(axis=2).min(axis=1).max() < 1


def test_a_batch_that_runs_in_parallel_keeps_its_order_and_follows_new_limits(
    exported, photo, monkeypatch
):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    images = [photo(width, 64) for width in (96, 80, 70, 64, 50)]
    detector = Detector.load(exported, score_thr=0.05, tile=0, batch_size=3, max_det=2)
    for count in (2, 5):
        detector.make_room(count)
        for image, found in zip(images, detector(images), strict=True):
            assert len(found) == count
            np.testing.assert_allclose(found.points, detector(image).points, atol=0.01)


def lower_threshold(model):
    (floor,) = (tensor for tensor in model.graph.initializer if tensor.name == "score_thr")
    floor.raw_data = np.float32(0.01).tobytes()


def test_scoring_it_scores_what_it_detects_down_to_its_own_threshold(changed, shapes, tmp_path):
    path = changed(lower_threshold)
    result = evaluate(path, shapes, work_dir=tmp_path)
    assert result.images == 3 and "coco/bbox_mAP" in result.metrics
    assert (tmp_path / "report.html").is_file()
    found = Detector.load(path)(shapes / "images" / "test_0001.png", score_thr=0.01)
    scored = json.loads((tmp_path / "predictions.json").read_text())
    expected = found.scores[found.labels == CLASSES.index("triangle")]  # the one that both name
    assert len(expected) > 0
    scores = [row["score"] for row in scored if row["image_id"] == 1]
    assert sorted(scores) == pytest.approx(sorted(expected), abs=1e-4)


def test_a_file_with_class_names_only_and_no_trace_runs(changed, photo):
    def strip(model):
        del model.metadata_props[1:]
        for node in model.graph.node:
            node.output[:] = [
                f"_{n}" if n in ("initial_points", "cells") else n for n in node.output
            ]

    detector = Detector.load(changed(strip))
    assert (detector.size, detector.tile, detector.score_thr) == (None, None, 0.3)
    for tile in (None, 64):
        detector.tile = tile
        result = detector(photo(96, 64))
        assert len(result) > 0 and result.initial_points is None and not detector.traces


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(size=128), "fixed during export"),
        (dict(size=(96, 64)), "fixed during export"),
        (dict(tta=True, amp=True), "no --tta or --amp"),
        (dict(compile=True), "no --compile"),
        (dict(config="reppoints-tiny_r18"), "no --config"),
        (dict(device="mps"), "cannot use the device 'mps'"),
    ],
)
def test_what_it_cannot_honour_is_refused(exported, options, message):
    with pytest.raises(UserError, match=message):
        Detector.load(exported, **options)


@pytest.mark.parametrize("place", ["initializer", "constant"])
def test_weights_in_another_file_are_refused(changed, tmp_path, monkeypatch, place):
    def move_out(model):
        tensor = model.graph.initializer[1]
        if place == "constant":
            model.graph.node.append(onnx.helper.make_node("Constant", [], ["extra"], value=tensor))
            tensor = model.graph.node[-1].attribute[0].t
        (tmp_path / "weights.bin").write_bytes(tensor.raw_data)
        onnx.external_data_helper.set_external_data(tensor, "weights.bin")
        tensor.ClearField("raw_data")

    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match="weights in other files"):
        Detector.load(changed(move_out))


def test_other_and_damaged_files_are_named(exported, changed, tmp_path):
    with pytest.raises(UserError, match="is missing the metadata entry `classes`"):
        Detector.load(changed(lambda model: model.ClearField("metadata_props")))
    with pytest.raises(UserError, match="ONNX Runtime cannot load it"):
        Detector.load(changed(lambda model: model.graph.node.pop(10)))
    for content in (b"", b"<html>", exported.read_bytes()[:50_000]):
        (tmp_path / "bad.onnx").write_bytes(content)
        with pytest.raises(UserError, match=r"bad\.onnx is (not|missing)"):
            Detector.load(tmp_path / "bad.onnx")


def without_output(model):
    del model.graph.output[1]


def with_renamed_input(model):
    model.graph.input[0].name = "input"


def with_float_input(model):
    model.graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT


@pytest.mark.parametrize(
    ("change", "missing"),
    [
        (without_output, "the output `scores`"),
        (with_renamed_input, "the input `image`"),
        (with_float_input, "the input `image`, as .* uint8"),
    ],
)
def test_the_part_that_a_conversion_lost_is_named(changed, change, missing):
    with pytest.raises(UserError, match=rf"changed\.onnx is missing {missing}"):
        Detector.load(changed(change))


def rename_inner_values(model):
    lower_threshold(model)
    public = {"", "image", *(output.name for output in model.graph.output)}
    for node in model.graph.node:
        for names in (node.input, node.output):
            names[:] = [name if name in public else f"_{name}" for name in names]
    for tensor in model.graph.initializer:
        tensor.name = f"_{tensor.name}"
    model.metadata_props.add(key="converter", value="not JSON")


def test_a_file_with_only_its_input_outputs_and_metadata_left_runs(exported, changed, photo):
    path = changed(rename_inner_values)
    found, expected = (Detector.load(file, tile=0)(photo(96, 64), 0.3) for file in (path, exported))
    assert len(found) > 0
    np.testing.assert_allclose(found.boxes, expected.boxes, atol=0.01)
    with pytest.raises(UserError, match="--iou"):
        Detector.load(path, iou=0.3)


@pytest.mark.parametrize("keep_io_types", [True, False])
def test_a_file_converted_to_fp16_gives_nearly_the_same_detections(
    exported, changed, photo, keep_io_types
):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    path = changed(lambda m: m.CopyFrom(convert_float_to_float16(m, keep_io_types=keep_io_types)))
    assert path.stat().st_size < 0.7 * exported.stat().st_size
    found, expected = (Detector.load(file, tile=0)(photo(96, 64), 0.3) for file in (path, exported))
    assert found.boxes.dtype == np.float32 and expected.scores.min() < 0.4
    distances = np.abs(expected.boxes[:10, None] - found.boxes).max(axis=2).min(axis=1)
    assert np.median(distances) < 0.5


def test_neither_predicting_with_it_nor_a_mistyped_path_imports_torch(exported, photo, tmp_path):
    Image.fromarray(photo(200, 96)).save(tmp_path / "a.jpg")
    program = (
        "import sys; from reppoints_plugin.cli import main\n"
        "codes = [main(['predict', model, *sys.argv[2:]]) for model in ('bets.pth', sys.argv[1])]\n"
        "print(codes, {'torch', 'mmdet', 'mmcv'} & set(sys.modules))"
    )
    words = [exported, tmp_path / "a.jpg", "--out", tmp_path / "out"]
    done = subprocess.run([sys.executable, "-c", program, *words], capture_output=True, text=True)
    assert done.stdout.endswith("[2, 0] set()\n"), done.stdout + done.stderr


def test_limits_can_be_changed_as_with_the_checkpoint(exported, checkpoint, photo):
    image, counts = photo(150, 90), []
    for options in (dict(max_det=3), dict(max_det=2000), dict(max_det=2000, iou=0.1)):
        found, expected = (
            Detector.load(model, size=96, tile=0, score_thr=0, **options)(image)
            for model in (exported, checkpoint)
        )
        assert len(found) == pytest.approx(len(expected), rel=0.05)
        counts.append(len(found))
    assert counts[0] == 3 and counts[1] > 100 > counts[2]


def test_cudas_libraries_are_loaded_before_its_provider_starts(exported, monkeypatch):
    import onnxruntime

    calls, session = [], onnxruntime.InferenceSession

    def start(content, options, providers):
        calls.append(providers[0][0])
        return session(content, options, providers[1:])

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: calls.append("libraries"))
    monkeypatch.setattr(onnxruntime, "InferenceSession", start)
    Detector.load(exported)
    assert calls == ["libraries", "CUDAExecutionProvider"]
