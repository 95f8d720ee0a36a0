import numpy as np
import pytest
from data.exports import CLASSES, SIZES, TARGETS, save_with_exif, targets, write_images
from data.writers import put, write_each, write_set, yolo_lines

from reppoints_plugin.data.check import check_data
from reppoints_plugin.data.layout import find_layout
from reppoints_plugin.errors import UserError

NAMES = "names: [cat, dog, émeu]\n"
LINES = "\n".join(CLASSES) + "\n\n"
ULTRALYTICS = "images/{}", "labels/{}"


def listed(form):
    return "".join(form.format(name) + "\n" for name in SIZES)


@pytest.mark.parametrize(
    ("folders", "files"),
    [
        (
            ULTRALYTICS,
            {
                "data.yaml": "path: ../gone\ntrain: images/train\nval: images/val\n"
                "names: {0: cat, 2: émeu, 1: dog}"
            },
        ),
        (
            ("{}/images", "{}/labels"),
            {"data.yaml": "train: ../train/images\nval: ../val/images\n" + NAMES},
        ),
        (
            ULTRALYTICS,
            {
                "my.yml": "train: [C:\\old\\images\\train]\nval: /content/images/val\ntest:\n"
                + NAMES
            },
        ),
        (ULTRALYTICS, {"data.yaml": "train: nowhere\nval: images/val\n" + NAMES}),
        (ULTRALYTICS, {"classes.txt": LINES}),
        (("{}", "{}"), {"obj.names": LINES}),
        (
            ULTRALYTICS,
            {
                "data.yaml": "train: train.txt\nval: val.txt\n" + NAMES,
                "train.txt": listed("./images/train/{}"),
                "val.txt": listed("data/images/val/{}"),
            },
        ),
        (
            ("obj_{}_data", "obj_{}_data"),
            {
                "obj.names": LINES,
                "train.txt": listed("data/obj_train_data/{}"),
                "valid.txt": listed("data\\obj_val_data\\{}"),
            },
        ),
    ],
)
def test_layout_is_read(tmp_path, folders, files):
    for split in ("train", "val"):
        write_images(tmp_path / folders[0].format(split))
        write_each(tmp_path / folders[1].format(split), ".txt", yolo_lines)
    for name, text in files.items():
        put(tmp_path / name, text)
    layout = find_layout(tmp_path)
    assert list(layout) == ["train", "val"]
    for name, split in layout.items():
        data = split.read()
        assert (split.image_dir, split.part) == (tmp_path / folders[0].format(name), None)
        assert (data.classes, targets(data), data.notes) == (CLASSES, TARGETS, ())


@pytest.mark.parametrize(
    ("val", "finding"), [("images", "repeat train"), ("val/images", "no images")]
)
def test_validation_that_is_training_or_is_not_there_gives_way_to_a_split(tmp_path, val, finding):
    write_set(tmp_path / "images", "yolo")
    put(tmp_path / "data.yaml", f"train: images\nval: {val}\n{NAMES}")
    layout = find_layout(tmp_path)
    assert layout["val"].part == "val" and finding in check_data(layout).summary()


def test_labels_of_listed_images_come_before_those_that_lie_with_the_images(tmp_path):
    photos = write_set(tmp_path / "photos", "yolo")
    write_each(tmp_path / "out/labels", ".txt", lambda name: "1 0.5 0.5 0.5 0.5")
    put(tmp_path / "out/train.txt", listed(f"{photos}/{{}}"))
    put(tmp_path / "out/data.yaml", "train: train.txt\n" + NAMES)
    assert targets(find_layout(tmp_path / "out")["train"].whole().read())["a.png"] == [
        (1, (16, 12, 48, 36))
    ]


def read_with(root, line, description=None):
    put(write_set(root, "yolo") / "a.txt", line)
    if description:
        put(root / "data.yaml", "train: .\n" + description)
    return find_layout(root)["train"].whole().read()


@pytest.mark.parametrize(
    ("line", "description"),
    [
        ("1 0.25 0.5 0.5 0.25 0.75 0.5 0.5 0.75", None),  # a diamond
        ("1.0\t0.5 .5  5e-1 0.5 0.93", None),
        ("1 0.5 0.5 0.5 0.5 0.1 0.1 2 0.9 0.9 1", "kpt_shape: [2, 3]\n" + NAMES),
    ],
)
def test_other_kinds_of_line_give_their_box(tmp_path, line, description):
    assert targets(read_with(tmp_path, line, description))["a.png"] == [(1, (16, 12, 48, 36))]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("3 0.5 0.5 0.1 0.1", "has class 3, but .*classes.txt names only 0 to 2"),
        ("0 32 24 10 10", "is not in 0-1 fractions"),
        ("0 0,5 0,5 0,1 0,1", "is not numbers"),
        ("0 0.5 0.5 0.1", "is neither"),
        ("0.5 0.5 0.1 0.1 0", "does not start with a class"),
    ],
)
def test_bad_line_is_named(tmp_path, line, cause):
    with pytest.raises(UserError, match=rf"a\.txt: line 2, '{line}', {cause}"):
        read_with(tmp_path, "\n" + line)


def test_names_stay_text_or_are_numbers_when_no_file_gives_them(tmp_path):
    assert read_with(tmp_path, "", "names: [no, 1.10, null]").classes == ("no", "1.10", "null")
    (tmp_path / "data.yaml").unlink()
    (tmp_path / "classes.txt").unlink()
    data = find_layout(tmp_path)["train"].whole().read()
    assert data.classes == ("0", "1", "2") and "named by their numbers" in str(data.notes[0])


@pytest.mark.parametrize("description", [None, NAMES])
def test_files_without_a_partner_are_counted(tmp_path, description):
    read_with(tmp_path, yolo_lines("a.png"), description)
    (tmp_path / "empty.txt").rename(tmp_path / "gone.txt")
    assert set(map(str, find_layout(tmp_path)["train"].whole().read().notes)) == {
        "images with no label file, used as background: 1 (empty.png)",
        "label files with no image, not used: 1 (gone.txt)",
    }


def test_fractions_are_of_the_image_as_exif_turns_it(tmp_path):
    save_with_exif(write_set(tmp_path, "yolo") / "a.png", np.zeros((64, 48, 3), np.uint8), 6)
    assert targets(find_layout(tmp_path)["train"].whole().read()) == TARGETS


def test_images_of_a_data_yaml_may_be_given(tmp_path):
    write_each(tmp_path / "set/labels/val", ".txt", yolo_lines)
    put(tmp_path / "set/data.yaml", "val: images/val\n" + NAMES)
    photos = write_images(tmp_path / "photos/val")
    for images in (photos, photos.parent):
        data = find_layout(tmp_path / "set", images)["val"].read()
        assert (data.classes, targets(data)) == (CLASSES, TARGETS)


@pytest.mark.parametrize("given", [False, True])
def test_export_without_images_finds_them_elsewhere(tmp_path, given):
    write_each(tmp_path / "export/obj_train_data", ".txt", yolo_lines)
    put(tmp_path / "export/obj.names", LINES)
    put(tmp_path / "export/train.txt", listed("data/obj_train_data/{}"))
    photos = write_images(tmp_path / "photos")
    layout = find_layout(tmp_path / "export", photos) if given else find_layout(tmp_path)
    assert targets(layout["train"].whole().read()) == TARGETS


def test_unlabelled_split_takes_no_labels_from_another(tmp_path):
    write_each(tmp_path / "labels/train", ".txt", yolo_lines)
    for split in ("train", "test"):
        write_images(tmp_path / "images" / split)
    put(tmp_path / "data.yaml", "train: images/train\ntest: images/test\n" + NAMES)
    assert not find_layout(tmp_path)["test"].read().class_counts().any()


def test_labels_may_lie_partly_beside_their_images(tmp_path):
    write_images(tmp_path / "images")
    (write_each(tmp_path / "labels", ".txt", yolo_lines) / "a.txt").rename(
        tmp_path / "images/a.txt"
    )
    put(tmp_path / "data.yaml", "train: images\n" + NAMES)
    assert targets(find_layout(tmp_path)["train"].whole().read()) == TARGETS


def test_images_of_a_folder_that_is_mostly_unlabelled_are_no_background(tmp_path):
    put(write_images(tmp_path / "val") / "a.txt", yolo_lines("a.png"))
    summary = check_data(find_layout(tmp_path)).summary()
    assert "val 1 image," in summary and "do not list, not used: 3" in summary


def test_lists_of_classes_must_agree_unless_one_is_darknets_own(tmp_path):
    put(write_set(tmp_path / "day", "yolo") / "classes.txt", "cat\ndog")  # before the third was met
    write_set(tmp_path / "night", "yolo")
    assert find_layout(tmp_path)["train"].whole().read().classes == CLASSES
    put(tmp_path / "day/new.txt", "dog\ncat").replace(tmp_path / "day/classes.txt")
    with pytest.raises(UserError, match=r"night/classes.txt and .*day/classes.txt name the"):
        find_layout(tmp_path)["train"].whole().read()
    (tmp_path / "night/classes.txt").rename(tmp_path / "night/obj.names")
    put(tmp_path / "night/coco.names", "person\nbicycle\ncar")
    assert find_layout(tmp_path / "night")["train"].whole().read().classes == CLASSES
