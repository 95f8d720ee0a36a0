"""Files that earlier releases really wrote give the results that those releases gave.

`make_archives.py` made the files. The tolerances allow for the rounding of another CPU.
"""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from releases.inputs import (
    CLASSES,
    EPOCHS,
    sample_of_weights,
    unseen_images,
    write_config,
    write_set,
)

import reppoints_plugin as rp
from reppoints_plugin.cli import main
from reppoints_plugin.inference import merge

HERE = Path(__file__).parent
FIRST, SECOND = "6bf5fc7", "796befc"
CHECKPOINTS = [(FIRST, "run/best.pth"), (SECOND, "run/best.pth"), (SECOND, "tiled/best.pth")]
EXPORTS = [(FIRST, "model.onnx"), (SECOND, "model.onnx"), (SECOND, "tiled.onnx")]
PIXELS, SCORE, AP = 0.05, 0.002, 0.01


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """The runs' data, in another place than they had it."""
    return write_set(tmp_path_factory.mktemp("moved"))


@pytest.fixture
def expected(release, tmp_path, monkeypatch):
    """Unpack the release's files into the current folder, and give what it computed."""
    monkeypatch.chdir(tmp_path)
    # Those releases had a fault: they kept a tile's pieces of a larger object as detections.
    # The rule that drops these has its own tests. Without it, all else must be the same.
    monkeypatch.setattr(merge, "_PART_SHARE", np.inf)
    with tarfile.open(HERE / f"{release}.tar.xz") as archive:
        for entry in archive:
            path = Path(entry.name)
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(archive.extractfile(entry).read())
    return json.loads(Path("expected.json").read_text())


def skip_without_onnx(model):
    if model.endswith(".onnx"):
        pytest.importorskip("onnxruntime")


def assert_same_detections(found, expected):
    """Compare two dicts of columns. Detections with nearly equal scores may change places."""
    assert len(found["boxes"]) == len(expected["boxes"]) > 0
    distances = np.abs(np.array(expected["boxes"])[:, None] - np.array(found["boxes"])).sum(axis=2)
    distances += np.array(expected["labels"])[:, None] != np.array(found["labels"])
    for field, values in expected.items():
        tolerance = SCORE if field == "scores" else PIXELS
        matched = np.array(found[field])[distances.argmin(axis=1)]
        np.testing.assert_allclose(matched, values, rtol=0, atol=tolerance, err_msg=field)


def assert_same_scores(evaluation, expected):
    for name in ("coco/bbox_mAP", "coco/bbox_mAP_50"):
        assert evaluation.metrics[name] == pytest.approx(expected["metrics"][name], abs=AP)
    if "image_ids" in expected:
        predictions = json.loads((evaluation.work_dir / "predictions.json").read_text())
        assert sorted({row["image_id"] for row in predictions}) == expected["image_ids"]
        assert evaluation.images == len(expected["image_ids"])


@pytest.mark.parametrize(("release", "model"), CHECKPOINTS + EXPORTS)
def test_detector_finds_the_same_objects(expected, model):
    skip_without_onnx(model)
    detector = rp.Detector.load(model, score_thr=expected["score_thr"], device="cpu")
    assert tuple(detector.classes) == CLASSES
    for image, before in zip(unseen_images(), expected["models"][model]["detections"], strict=True):
        found = detector(image)
        assert_same_detections({field: getattr(found, field) for field in before}, before)


@pytest.mark.parametrize(("release", "model"), CHECKPOINTS + EXPORTS[1:])
def test_predict_writes_the_same_detections_with_their_trace(expected, model):
    skip_without_onnx(model)
    Image.fromarray(unseen_images()[0]).save("photo.png")
    flags = ["--trace", "--no-pictures", "--device=cpu", f"--score-thr={expected['score_thr']}"]
    assert main(["predict", model, "photo.png", "--out", "results", *flags]) == 0
    (image,) = json.loads(Path("results/predictions.json").read_text())
    keys = dict(boxes="box", scores="score", cells="cell")
    keys |= dict(points="points", initial_points="initial_points")
    found = {field: [row[key] for row in image["detections"]] for field, key in keys.items()}
    found["labels"] = [CLASSES.index(row["label"]) for row in image["detections"]]
    assert_same_detections(found, expected["models"][model]["detections"][0])


@pytest.mark.parametrize(("release", "model"), CHECKPOINTS + EXPORTS)
def test_the_stored_threshold_is_the_default(expected, model):
    skip_without_onnx(model)
    stored = expected["models"][model].get("score_thr")
    assert stored != 0.3  # the default for files that store none, as those of the first release
    assert rp.Detector.load(model, device="cpu").score_thr == pytest.approx(stored or 0.3)


@pytest.mark.parametrize(("release", "model"), CHECKPOINTS[1:])
def test_a_checkpoint_is_scored_on_the_same_images_after_the_data_moved(expected, model, data):
    assert_same_scores(rp.evaluate(model, data, device="cpu"), expected["models"][model])


@pytest.mark.parametrize("release", [SECOND])
def test_recompressed_copies_of_its_training_images_are_not_scored(expected, data, tmp_path):
    copies = shutil.copytree(data, tmp_path / "copies")
    for path in (path for path in copies.rglob("*") if path.suffix in (".png", ".bmp")):
        Image.open(path).convert("RGB").save(path, "JPEG", quality=90)
    evaluation = rp.evaluate("run/best.pth", copies, device="cpu")
    assert evaluation.images == rp.evaluate("run/best.pth", data, device="cpu").images == 9


@pytest.mark.parametrize("give_data", [True, False], ids=["with data", "without data"])
@pytest.mark.parametrize(("release", "model"), CHECKPOINTS)
def test_a_checkpoint_is_scored_on_the_same_images_where_the_data_was(
    expected, model, data, give_data
):
    # A checkpoint of the first release knows its data only by an absolute path. A test must not
    # write there, so the stored path is changed. Nothing else is.
    def moved(value):
        if isinstance(value, dict):
            return {key: moved(item) for key, item in value.items()}
        if isinstance(value, str):
            return value.replace(f"{expected['place']}/data", data.as_posix())
        return value

    content = torch.load(model, weights_only=True)
    content["meta"]["plain_config"] = moved(content["meta"]["plain_config"])
    torch.save(content, model)
    evaluation = rp.evaluate(model, data if give_data else None, device="cpu")
    assert_same_scores(evaluation, expected["models"][model])


@pytest.mark.parametrize(("release", "model"), EXPORTS[1:])
def test_an_export_has_the_same_scores(expected, model, data):
    skip_without_onnx(model)
    evaluation = rp.evaluate(model, data, split="all", device="cpu")
    assert evaluation.images == 30
    assert_same_scores(evaluation, expected["models"][model])


def stored_weights(path):
    return sample_of_weights(torch.load(path, weights_only=True)["state_dict"])


@pytest.mark.parametrize("config", ["small.py", "run/resolved_config.py"])
@pytest.mark.parametrize("release", [FIRST, SECOND])
def test_an_interrupted_run_resumes_to_the_end_of_an_unbroken_one(expected, release, config, data):
    write_config(Path("small.py"), HERE.parents[1])
    unbroken, before = expected["unbroken"], stored_weights("run/last.pth")
    options = {} if release == FIRST else dict(mosaic=0)  # as in the run's own command
    run = rp.train(
        config, data, work_dir="run", epochs=EPOCHS, cfg_options=options, resume=True, device="cpu"
    )

    # The last steps move the weights little, so the error is compared with that movement.
    # Other batches or another loss give an error about as large as the movement itself.
    start, end, wanted = (
        np.concatenate([weights[name] for name in before])
        for weights in (before, stored_weights(run.last), unbroken["weights"])
    )
    assert np.linalg.norm(end - wanted) < 0.02 * np.linalg.norm(wanted - start)
    losses, wanted_losses = [row["train/loss"] for row in run.history], unbroken["losses"]
    if release == FIRST:  # it did not save the losses of the epoch that was interrupted
        del losses[-2], wanted_losses[-2]
    assert losses == pytest.approx(wanted_losses, rel=0.005)
    assert_same_scores(rp.evaluate(run.last, data, device="cpu"), unbroken)
