"""`reppoints predict --format`, and reading its labels back."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from evaluation.generated import rotated
from helpers import CLASSES
from PIL import Image

from reppoints_plugin import geometry
from reppoints_plugin.cli import main
from reppoints_plugin.data.images import read_image
from reppoints_plugin.data.layout import read_layout
from reppoints_plugin.inference.inputs import find_inputs
from reppoints_plugin.inference.labels import LABEL_SETS
from reppoints_plugin.inference.results import Detections
from reppoints_plugin.inference.video import write_video

formats = pytest.mark.parametrize("label_format", ["coco", "yolo"])


@pytest.fixture
def photos(tmp_path, photo, save_on_its_side, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in/images").mkdir(parents=True)
    save_on_its_side(photo(660, 400), "in/a.jpg")
    Image.fromarray(photo(200, 330, 1)).save("in/a.png")
    Image.fromarray(photo(330, 210, 2)).save("in/images/é 2.gif")
    return Path("in")


def predict(checkpoint, label_format):
    return main(["predict", str(checkpoint), "in", "--out", "out", "--format", label_format])


def read_back(folder):
    """The path of each labelled image, and its objects as rows of (label, x1, y1, x2, y2)."""
    data = read_layout(folder).splits["train"]
    assert data.classes == CLASSES
    objects = map(data.objects_in, range(len(data.images)))
    return {
        Path(path): np.column_stack([found.labels, found.boxes])
        for path, found in zip(data.paths, objects, strict=True)
    }


@formats
def test_labels_read_back_with_the_same_boxes_on_the_undrawn_upright_images(
    checkpoint, photos, label_format
):
    assert predict(checkpoint, label_format) == 0
    originals = {
        record["file"]: (read_image(record["file"]), record["detections"])
        for record in json.loads(Path("out/predictions.json").read_bytes())
    }
    shutil.rmtree(photos)
    moved = Path("out").rename("moved")
    assert len(list(moved.glob("pictures/**/drawn_*"))) == 3

    labelled = {path.name: (path, rows) for path, rows in read_back(moved).items()}
    names = {"a.jpg": "in/a.jpg", "a-2.png": "in/a.png", "é 2.gif.png": "in/images/é 2.gif"}
    assert set(labelled) == set(names)
    for name, (path, rows) in labelled.items():
        pixels, detections = originals[names[name]]
        np.testing.assert_array_equal(read_image(path), pixels)
        wanted = np.array([[CLASSES.index(d["label"]), *d["box"]] for d in detections])
        wanted = wanted[(wanted[:, 3:] - wanted[:, 1:3]).min(axis=1) > 0]
        assert len(rows) == len(wanted) > 0
        assert np.abs(wanted[:, None] - rows).max(axis=2).min(axis=1).max() < 0.02
    assert main(["check", str(moved)]) == 0


@formats
def test_a_corrected_label_is_never_replaced(checkpoint, photos, label_format, capsys):
    assert predict(checkpoint, label_format) == predict(checkpoint, label_format) == 0
    name = dict(coco="annotations/instances_default.json", yolo="labels/train/a.txt")[label_format]
    Path("out", name).write_text("corrected")
    assert predict(checkpoint, label_format) == 2
    assert f"{name}: this file would be replaced" in capsys.readouterr().err
    assert Path("out", name).read_text() == "corrected"


@formats
@pytest.mark.parametrize("change", ["another image", "a.jpg", "images/é 2.gif", "clip.mp4"])
def test_a_second_batch_is_refused_and_the_first_stays_whole(
    checkpoint, photos, photo, label_format, change, capsys
):
    def save(name, seed):
        if name.endswith(".mp4"):
            with write_video(photos / name, fps=5) as add:
                add(photo(64, 48, seed))
        else:
            Image.fromarray(photo(64, 48, seed)).save(photos / name)

    save("clip.mp4", seed=0)
    write_one_box(label_format, photos, ("one", "two"))
    Path("out/.reppoints-lock").touch()  # as the command leaves it
    before = {file: file.read_bytes() for file in Path("out").rglob("*") if file.is_file()}
    if change == "another image":
        (photos / "a.png").rename(photos / "b.png")
    else:
        save(change, seed=5)
    assert predict(checkpoint, label_format) == 2
    assert "--data out --data NEW_FOLDER" in capsys.readouterr().err
    assert {file: file.read_bytes() for file in Path("out").rglob("*") if file.is_file()} == before


@formats
def test_a_set_grows_with_its_folder_of_inputs(checkpoint, photos, label_format):
    write_one_box(label_format, photos, ("one", "two"))
    shutil.copy(photos / "a.png", photos / "b.png")
    assert predict(checkpoint, label_format) == 0
    assert len(read_back("out")) == 4


def test_each_frame_of_a_video_is_an_image_with_its_label(checkpoint, photo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with write_video(Path("in/a.mp4"), fps=5) as add:
        for seed in range(2):
            add(photo(320, 180, seed))
    assert predict(checkpoint, "yolo") == 0
    assert [path.name for path in read_back("out")] == ["frame_000000.jpg", "frame_000001.jpg"]
    Path("out/labels/train/a.mp4.frames/frame_000001.txt").write_text("corrected")
    before = Path("out/predictions.json").stat().st_ino
    assert predict(checkpoint, "yolo") == 2
    assert Path("out/predictions.json").stat().st_ino == before


def test_a_set_written_among_its_inputs_does_not_grow_with_each_run(checkpoint, photos):
    for _ in range(2):
        assert main(["predict", str(checkpoint), "in", "--out", "in", "--format", "yolo"]) == 0
        assert len(Path("in/train.txt").read_bytes().splitlines()) == 3


def write_one_box(label_format, photos, classes):
    """Label each photo with one box of class 1, and the last with none."""
    inputs = find_inputs([photos], Path("out"))
    label_set = LABEL_SETS[label_format](inputs, Path("out"))
    box, points = np.array([[10.0, 20, 110, 70]]), np.zeros((1, 2, 2))
    image = np.zeros((100, 200, 3), np.uint8)
    found = Detections(box, np.array([0.5]), np.array([1]), points, None, None, classes, image)
    results = [found] * (len(inputs.files) - 1) + [found[:0]]
    label_set.start()
    for (source, kind), result in zip(inputs.files.items(), results, strict=True):
        label_set.save(source, None if kind == "image" else 0, result)
    label_set.finish(classes)


def test_yolo_files_lie_where_ultralytics_and_cvat_look_and_names_stay_text(photos):
    shutil.copy(photos / "a.png", photos / "b\nc.png")
    classes = ("no", "1: [猫]")
    write_one_box("yolo", photos, classes)
    settings = yaml.safe_load(Path("out/data.yaml").read_bytes())
    assert settings == dict(train="train.txt", val=[], names=dict(enumerate(classes)))
    names = ["a.jpg", "a-2.png", "b_c.png", "_images/é 2.gif.png"]
    lines = Path("out/train.txt").read_text(encoding="utf-8").splitlines()
    assert lines == [f"./images/train/{name}" for name in names]
    texts = [Path("out/labels/train", name).with_suffix(".txt").read_text() for name in names]
    # The centre (60, 45) and the size 100 x 50, in an image of 200 x 100.
    assert texts == ["1 0.3000000 0.4500000 0.5000000 0.5000000\n"] * 3 + [""]


TILTED = [[60, 10], [140, 70], [128, 86], [48, 26]]
LEAVING = [[170, -10], [210, 20], [198, 36], [158, 6]]  # two corners lie outside the image


def write_rectangles(label_format, photos, corners):
    """Label a.png, as an image of 200 x 100, with rotated boxes of the class "tug boat"."""
    label_set = LABEL_SETS[label_format](find_inputs([photos / "a.png"], Path("out")), Path("out"))
    corners, count = np.float32(corners).reshape(-1, 4, 2), len(corners)
    hulls = geometry.enclose(corners, oriented=False).clip(0, [200, 100] * 2)
    columns = hulls, np.ones(count), np.ones(count, int), corners, None, None
    image = np.zeros((100, 200, 3), np.uint8)
    Image.fromarray(image).save(photos / "a.png")
    label_set.save(photos / "a.png", None, Detections(*columns, ("a", "tug boat"), image, corners))
    label_set.finish(("a", "tug boat"))


def test_dota_lines_have_corners_a_name_without_spaces_and_a_difficulty(photos):
    write_rectangles("dota", photos, [TILTED])
    line = "60.00 10.00 140.00 70.00 128.00 86.00 48.00 26.00 tug-boat 0\n"
    assert Path("out/train/labelTxt/a.txt").read_text() == line
    assert Path("out/train/images/a.png").is_file()


def test_an_upright_model_writes_dota_labels_too(photos):
    write_one_box("dota", photos, ("a", "b"))
    line = "10.00 20.00 110.00 20.00 110.00 70.00 10.00 70.00 b 0\n"
    assert Path("out/train/labelTxt/a.txt").read_text() == line


def test_coco_gives_a_rotated_box_as_a_polygon_and_its_clipped_hull(photos):
    write_rectangles("coco", photos, [LEAVING])
    (row,) = json.loads(Path("out/annotations/instances_default.json").read_text())["annotations"]
    assert row["segmentation"] == [np.ravel(LEAVING).tolist()]
    assert (row["bbox"], row["area"]) == ([158, 0, 42, 36], 50 * 20)


def test_yolo_keeps_corners_outside_the_image_as_far_as_ultralytics_accepts_them(photos):
    mostly_outside = [[190, 40], [250, 40], [250, 50], [190, 50]]
    too_high = [[60, -20], [180, 140], [164, 152], [44, -8]]
    write_rectangles("yolo", photos, [TILTED, LEAVING, mostly_outside, too_high])
    corners = np.loadtxt("out/labels/train/a.txt")[:, 1:].reshape(-1, 4, 2)
    cut = [[190, 40], [200, 40], [200, 50], [190, 50]]
    np.testing.assert_allclose(corners[:3] * [200, 100], [TILTED, LEAVING, cut], atol=0.01)
    assert np.ptp(corners[3], axis=0).max() == pytest.approx(1)


@pytest.mark.parametrize("label_format", LABEL_SETS)
def test_an_oriented_model_may_find_nothing(photos, label_format):
    write_rectangles(label_format, photos, [])
    assert Path("out", LABEL_SETS[label_format].image_folder, "a.png").is_file()


def test_coco_labels_open_in_pycocotools(photos):
    from pycocotools.coco import COCO

    write_one_box("coco", photos, ("a", "b"))
    coco = COCO("out/annotations/instances_default.json")
    assert coco.imgs[1] == dict(id=1, file_name="a.jpg", width=200, height=100)
    assert [len(coco.getAnnIds(image)) for image in coco.imgs] == [1, 1, 0]
    first = coco.anns[1]
    assert (first["bbox"], first["area"], first["score"]) == ([10, 20, 100, 50], 5000, 0.5)
    assert coco.cats[first["category_id"]]["name"] == "b"


@pytest.mark.parametrize("label_format", LABEL_SETS)
def test_rotated_boxes_read_back_also_where_they_leave_the_image(photos, label_format):
    rng = np.random.default_rng(0)
    halves = rng.uniform([3, 1], [40, 15], (60, 2))
    boxes = rotated(np.hstack([-halves, halves]), rng.uniform(0, 7, 60))
    boxes += np.tile(rng.uniform(0, [200, 100], (60, 2)), 4)
    assert (geometry.share_inside(boxes, np.array([0, 0, 200, 100])) < 0.9).sum() > 10
    write_rectangles(label_format, photos, boxes)
    # A COCO polygon is read as a rotated box only on request.
    layout = read_layout(Path("out"), oriented=label_format == "coco" or None)
    read = layout.splits["train"].objects.boxes
    assert read.shape == boxes.shape
    offsets = geometry.to_corners(boxes)[:, None, :, None] - geometry.to_corners(read)[:, None]
    # For each box, the read one that has a corner nearest to each of its own.
    assert np.abs(offsets).max(axis=4).min(axis=3).max(axis=2).min(axis=1).max() < 0.1
