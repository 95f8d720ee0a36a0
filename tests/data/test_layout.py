import pytest
from data.exports import write, write_images

from reppoints_plugin.data.layout import find_layout
from reppoints_plugin.errors import UserError

ROBOFLOW = "_annotations.coco.json"


def places(root, images=None):
    return {name: split[:3] for name, split in find_layout(root, images).items()}


def make(root, files):
    for name in files:
        write(root / name, [] if "predictions" in name else None)


@pytest.mark.parametrize(
    ("expected", "others"),
    [
        pytest.param(
            {
                "train": ("annotations/instances_train2017.json", "train2017"),
                "val": ("annotations/instances_val2017.json", "val2017"),
            },
            [
                "annotations/captions_train2017.json",
                "annotations/person_keypoints_val2017.json",
                "annotations/image_info_test-dev2017.json",
                "test2017/x.jpg",
            ],
            id="official",
        ),
        pytest.param(
            {
                "train": (f"train/{ROBOFLOW}", "train"),
                "val": (f"valid/{ROBOFLOW}", "valid"),
                "test": (f"test/{ROBOFLOW}", "test"),
            },
            ["README.roboflow.txt", f"__MACOSX/train/{ROBOFLOW}", "runs/test/predictions.json"],
            id="roboflow",
        ),
        pytest.param(
            {
                "train": ("annotations/instances_Train.json", "images/Train"),
                "val": ("annotations/instances_Validation.json", "images/Validation"),
            },
            ["annotations/._instances_Train.json"],
            id="cvat",
        ),
        pytest.param(
            {"train": ("labels/myTrain.json", "images"), "val": ("labels/my_val.json", "images")},
            ["labels/all.json"],
            id="shared images",
        ),
        pytest.param({"test": ("set/annotations/test.json", "set/images")}, [], id="only test"),
    ],
)
def test_layout_is_found(tmp_path, expected, others):
    make(tmp_path, [*others, *(f for a, d in expected.values() for f in (a, f"{d}/x.JPG"))])
    splits = {name: (tmp_path / a, tmp_path / d, None) for name, (a, d) in expected.items()}
    assert places(tmp_path) == splits


@pytest.mark.parametrize(
    ("file", "folder"),
    [
        ("result.json", "images"),
        ("labels_my-latest-project.json", "."),
        ("annotations/instances_default.json", "images/default"),
    ],
)
@pytest.mark.parametrize("given_as_file", [False, True])
def test_one_file_is_divided(tmp_path, file, folder, given_as_file):
    make(tmp_path, [file, f"{folder}/x.png"])
    expected = {part: (tmp_path / file, tmp_path / folder, part) for part in ("train", "val")}
    assert places(tmp_path / file if given_as_file else tmp_path) == expected


def test_file_with_no_split_reaches_every_image_folder(tmp_path):
    make(tmp_path, ["all.json", "images/train/x.png", "images/val/y.png"])
    assert find_layout(tmp_path)["train"].image_dir == tmp_path / "images"


def test_large_file_of_predictions_is_no_candidate(tmp_path, monkeypatch):
    monkeypatch.setattr("reppoints_plugin.data.formats.coco._LARGE_FILE", 1)
    make(tmp_path, ["val.json", "val_predictions.json", "x.png"])
    assert places(tmp_path) == {"val": (tmp_path / "val.json", tmp_path, None)}


def test_test_split_never_stands_in_for_validation(tmp_path):
    make(tmp_path, ["train.json", "test.json", "x.png"])
    found = {name: (s.ann_file.stem, s.part) for name, s in find_layout(tmp_path).items()}
    assert found == {"train": ("train", "train"), "val": ("train", "val"), "test": ("test", None)}


def test_one_folder_of_a_roboflow_export_keeps_its_role(tmp_path):
    make(tmp_path, [f"test/{ROBOFLOW}", "test/x.png"])
    assert list(find_layout(tmp_path / "test")) == ["test"]


def test_damaged_validation_file_is_not_passed_over(tmp_path):
    make(tmp_path, ["train.json", "x.png"])
    (tmp_path / "val.json").write_text('{"images": [')
    assert find_layout(tmp_path)["val"].ann_file.name == "val.json"


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["a.json", "b.json"], "more than one file .*'a.json', 'b.json'"),
        (["train.json", "train_v2.json", "val.json"], "train split: 'train.json', 'train_v2.json'"),
        (["all.json", "val.json"], "the training labels: 'all.json', 'val.json'"),
        (["predictions.json"], "no boxes are in 'predictions.json'"),
        (["x.jpg"], "no label file"),
        ([], "no such folder"),
    ],
)
def test_folder_that_cannot_be_used_is_refused(tmp_path, files, message):
    make(tmp_path / "data", files)
    with pytest.raises(UserError, match=message):
        find_layout(tmp_path / "data")


def test_other_label_files_are_used_where_their_role_is_clear_and_else_named(tmp_path):
    for name in ("default", "eval"):
        write(write_images(tmp_path / "images" / name).parents[1] / f"instances_{name}.json")
    roles = {name: split.ann_file.stem for name, split in find_layout(tmp_path).items()}
    assert roles == {"train": "instances_default", "val": "instances_eval"}
    make(tmp_path, ["train.json", "val.json"])
    unused = str(find_layout(tmp_path)["train"].notes[0])
    assert "not used" in unused and "(instances_default.json, instances_eval.json)" in unused


def test_images_are_found_above_a_given_file_but_never_in_another_split(tmp_path):
    file = write(tmp_path / "labels/coco/val.json")
    assert find_layout(file)["val"].image_dir == file.parent
    write_images(tmp_path / "train")
    assert find_layout(tmp_path)["val"].image_dir != tmp_path / "train"
    write_images(tmp_path / "images")
    assert find_layout(file)["val"].image_dir == tmp_path / "images"
