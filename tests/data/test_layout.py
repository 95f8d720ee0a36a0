import shutil

import pytest
from data.exports import TARGETS, targets, write, write_images
from data.writers import WRITERS, put, read_split, unused, write_each, write_set

from reppoints_plugin.data.layout import read_layout
from reppoints_plugin.data.shapes import write_shapes
from reppoints_plugin.errors import UserError
from reppoints_plugin.files import atomic_write

ROBOFLOW = "_annotations.coco.json"
PER_IMAGE = {"voc": ".xml", "labelme": ".json", "yolo": ".txt", "dota": ".txt"}


def places(root):
    return {name: data.origins[0][:2] for name, data in read_layout(root).splits.items()}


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
    make(tmp_path, [*others, *(f for a, d in expected.values() for f in (a, f"{d}/a.png"))])
    splits = {name: (tmp_path / a, tmp_path / d) for name, (a, d) in expected.items()}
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
def test_file_that_spells_no_split_is_the_training_set(tmp_path, file, folder, given_as_file):
    make(tmp_path, [file, f"{folder}/a.png"])
    expected = {"train": (tmp_path / file, tmp_path / folder)}
    assert places(tmp_path / file if given_as_file else tmp_path) == expected


def test_file_with_no_split_reaches_every_image_folder(tmp_path):
    make(tmp_path, ["all.json", "images/train/a.png", "images/val/b.png"])
    assert places(tmp_path)["train"][1] == tmp_path / "images"


def test_file_of_predictions_is_no_candidate(tmp_path):
    make(tmp_path, ["val.json", "val_predictions.json", "a.png"])
    assert places(tmp_path) == {"val": (tmp_path / "val.json", tmp_path)}
    assert "not labels of a split (not used): 1 (val_predictions.json)" in unused(tmp_path)


def test_test_split_never_stands_in_for_validation(tmp_path):
    make(tmp_path, ["train.json", "test.json", "a.png"])
    assert list(places(tmp_path)) == ["train", "test"]


def test_one_folder_of_a_roboflow_export_keeps_its_role(tmp_path):
    make(tmp_path, [f"test/{ROBOFLOW}", "test/x.png"])
    assert list(places(tmp_path / "test")) == ["test"]


@pytest.mark.parametrize("text", ['{"images": [', '{"info": {"ye', '// mine\n{"images": []}', ""])
def test_damaged_validation_file_is_not_passed_over(tmp_path, text):
    make(tmp_path, ["train.json", "x.png"])
    (tmp_path / "val.json").write_text(text)
    with pytest.raises(UserError, match=r"val\.json is not valid JSON"):
        read_layout(tmp_path)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["a.json", "b.json"], "more than one file .*'a.json', 'b.json'"),
        (["train.json", "train_v2.json", "val.json"], "train split: 'train.json', 'train_v2.json'"),
        (["all.json", "val.json"], "train split: 'all.json', 'val.json'"),
        (["predictions.json"], "no boxes for its images were found in 'predictions.json'"),
        (["x.jpg"], "no label file"),
        ([], "no such folder"),
    ],
)
def test_folder_that_cannot_be_used_is_refused(tmp_path, files, message):
    make(tmp_path / "data", files)
    with pytest.raises(UserError, match=message):
        read_layout(tmp_path / "data")


def test_other_label_files_are_used_where_their_role_is_clear_and_else_named(tmp_path):
    for name in ("default", "eval"):
        write(write_images(tmp_path / "images" / name).parents[1] / f"instances_{name}.json")
    roles = {name: file.stem for name, (file, _) in places(tmp_path).items()}
    assert roles == {"train": "instances_default", "val": "instances_eval"}
    make(tmp_path, ["train.json", "val.json"])
    assert "val or test (not used): 2 (instances_default.json, instances_eval.json)" in unused(
        tmp_path
    )


def test_images_are_found_beside_a_given_files_folder_but_never_in_another_split(tmp_path):
    file = write(tmp_path / "annotations/val.json")
    write_images(tmp_path / "train")
    assert places(tmp_path)["val"][1] != tmp_path / "train"
    write_images(tmp_path / "images")
    assert places(file)["val"][1] == tmp_path / "images"


@pytest.mark.parametrize("label_format", WRITERS)
def test_images_above_a_given_folder_are_not_read(tmp_path, label_format):
    write_images(tmp_path / "images")
    WRITERS[label_format](tmp_path / "annotations")
    if label_format in ("yolo", "dota"):
        with pytest.raises(UserError, match="--images DIR"):
            read_layout(tmp_path / "annotations")
    else:
        assert read_split(tmp_path / "annotations").paths[0] == str(tmp_path / "annotations/a.png")


@pytest.mark.parametrize("label_format", PER_IMAGE)
@pytest.mark.parametrize("backup", ["labels/old", "labels_v1", "a/labels", "zzz"])
def test_backup_of_the_labels_is_named_and_not_used(tmp_path, label_format, backup):
    write_images(tmp_path / "images")
    for folder in ("labels", backup):
        WRITERS[label_format](tmp_path / folder)
    suffix = PER_IMAGE[label_format]
    shutil.copy(tmp_path / backup / f"c{suffix}", tmp_path / backup / f"a{suffix}")
    assert targets(read_split(tmp_path)) == TARGETS
    assert f"already have one (not used): 4 ({backup}/a{suffix}," in unused(tmp_path)


@pytest.mark.parametrize("label_format", PER_IMAGE)
def test_two_label_files_with_the_same_claim_must_be_equal(tmp_path, label_format):
    write_set(tmp_path / "images", label_format)
    WRITERS[label_format](tmp_path / "labels")
    assert targets(read_split(tmp_path)) == TARGETS
    suffix = PER_IMAGE[label_format]
    shutil.copy(tmp_path / f"labels/c{suffix}", tmp_path / f"labels/a{suffix}")
    with pytest.raises(UserError, match=rf"both .*images/a\{suffix} and .*labels/a\{suffix}"):
        read_layout(tmp_path)


@pytest.mark.parametrize("label_format", PER_IMAGE)
def test_copy_of_a_whole_folder_is_refused(tmp_path, label_format):
    shutil.copytree(write_set(tmp_path / "train", label_format), tmp_path / "train_old")
    with pytest.raises(UserError, match=r"/train and in .*/train_old are identical"):
        read_layout(tmp_path)


@pytest.mark.parametrize("command", ["train", "predict", "test", "check"])
def test_our_results_are_neither_read_nor_counted(tmp_path, command):
    put(write_set(tmp_path, "yolo") / "data.yaml", "train: .\nnames: [cat, dog, emu]")
    (tmp_path / "classes.txt").unlink()
    for name in ("drawn.png", "run/curves.png", "run/metrics.json"):
        with atomic_write(tmp_path / name, command) as file:
            file.write((tmp_path / "a.png").read_bytes())
    write_images(tmp_path / "run/20240101_120000/vis_data/vis_image")
    assert targets(read_split(tmp_path)) == TARGETS and not unused(tmp_path)


def test_predicted_labels_are_data_only_when_their_folder_is_given(tmp_path):
    results = write_set(tmp_path, "yolo") / "results"
    write_images(results / "images/train")
    write_each(results / "labels/train", ".txt", lambda name: "0 0.5 0.5 0.5 0.5")
    with atomic_write(results / "data.yaml", "predict.labels") as file:
        file.write(b"train: images/train\nnames: [thing]")
    put(results / "data.yaml", "train: images/train\nnames: [corrected]")
    assert targets(read_split(tmp_path)) == TARGETS
    assert "reppoints wrote (to use them, give their folder as --data)" in unused(tmp_path)
    assert read_split(results).classes == ("corrected",)


def test_labels_predicted_into_the_given_folder_do_not_hide_its_own(tmp_path):
    write_images(tmp_path / "images/train")
    written = {"data.yaml": b"train: images/train\nnames: [thing]", "labels/train/a.txt": b""}
    for name, content in written.items():
        with atomic_write(tmp_path / name, "predict.labels") as file:
            file.write(content)
    shutil.copytree(tmp_path / "labels/train", tmp_path / "backup")
    assert read_split(tmp_path).classes == ("thing",)
    WRITERS["yolo"](write_images(tmp_path / "images").with_name("labels"))
    with pytest.raises(UserError, match=r"data\.yaml lists only .* more labels in '.*/labels'"):
        read_layout(tmp_path)


def test_generated_set_is_data_only_when_its_folder_is_given(tmp_path):
    write_shapes(tmp_path / "shapes", train=2, val=1, test=0)
    with pytest.raises(UserError, match=r"only labels are in '.*shapes', which reppoints wrote"):
        read_layout(tmp_path)
    assert list(places(tmp_path / "shapes")) == ["train", "val"]


def test_label_file_that_starts_like_a_licence_is_counted_and_a_real_one_is_not(tmp_path):
    write_set(tmp_path, "yolo")
    for name in ("LICENSE.txt", "README.dataset.txt"):
        put(tmp_path / name, "Some words.")
    put(tmp_path / "license_plate_7.txt", "0 0.5 0.5 0.5 0.5")
    assert unused(tmp_path).endswith("(not used): 1 (license_plate_7.txt)")
