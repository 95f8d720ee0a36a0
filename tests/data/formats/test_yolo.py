import json

import numpy as np
import pytest
from data.exports import CLASSES, SIZES, TARGETS, save_with_exif, targets, write_images
from data.writers import put, read_split, unused, write_each, write_set, yolo_lines

from reppoints_plugin.data.labels import read_labels
from reppoints_plugin.data.layout import read_layout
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
        (ULTRALYTICS, {"data.yaml": "train: images/train\rval: images/val\r" + NAMES}),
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
    layout = read_layout(tmp_path)
    assert (list(layout.splits), layout.notes) == (["train", "val"], [])
    for name, data in layout.splits.items():
        assert data.origins[0].image_dir == tmp_path / folders[0].format(name)
        assert (data.classes, targets(data), data.notes) == (CLASSES, TARGETS, ())


@pytest.mark.parametrize(
    ("val", "finding"), [("images", "same images as train"), ("../valid/images", "no images")]
)
def test_validation_that_is_training_or_that_roboflow_left_out_gives_way_to_a_split(
    tmp_path, val, finding
):
    write_set(tmp_path / "images", "yolo")
    put(tmp_path / "data.yaml", f"train: images\nval: {val}\n{NAMES}")
    assert list(read_layout(tmp_path).splits) == ["train"] and finding in unused(tmp_path)


def test_labels_of_listed_images_come_before_those_that_lie_with_the_images(tmp_path):
    photos = write_set(tmp_path / "photos", "yolo")
    write_each(tmp_path / "out/labels", ".txt", lambda name: "1 0.5 0.5 0.5 0.5")
    put(tmp_path / "out/train.txt", listed(f"{photos}/{{}}"))
    put(tmp_path / "out/data.yaml", "train: train.txt\n" + NAMES)
    assert targets(read_split(tmp_path / "out"))["a.png"] == [(1, (16, 12, 48, 36))]


def read_with(root, line, description=None):
    put(write_set(root, "yolo") / "a.txt", line)
    if description:
        put(root / "data.yaml", "train: .\n" + description)
    return read_split(root)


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
        ("3 0.5 0.5 0.1 0.1", "has class 3, but .*classes.txt lists only 0 to 2"),
        ("0 32 24 10 10", "is not in 0-1 fractions"),
        ("0 0,5 0,5 0,1 0,1", "must hold only numbers"),
        ("0 0.5 0.5 0.1", "must be 'class x y"),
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
    data = read_split(tmp_path)
    assert data.classes == ("0", "1", "2") and "named by their numbers" in str(data.notes[0])


def test_listed_image_with_no_label_file_is_background(tmp_path):
    read_with(tmp_path, yolo_lines("a.png"), NAMES)
    (tmp_path / "empty.txt").rename(tmp_path / "gone.txt")
    data = read_split(tmp_path)
    assert targets(data) == TARGETS and "as background: 1 (empty.png)" in str(data.notes[0])
    assert "label files with no image in any split (not used): 2 (classes.txt, gone" in unused(
        tmp_path
    )


def test_fractions_are_of_the_image_as_exif_turns_it(tmp_path):
    save_with_exif(write_set(tmp_path, "yolo") / "a.png", np.zeros((64, 48, 3), np.uint8), 6)
    assert targets(read_split(tmp_path)) == TARGETS


def test_images_of_a_data_yaml_may_be_given(tmp_path):
    write_each(tmp_path / "set/labels/val", ".txt", yolo_lines)
    put(tmp_path / "set/data.yaml", "val: images/val\n" + NAMES)
    photos = write_images(tmp_path / "photos/val")
    for images in (photos, photos.parent):
        data = read_split(tmp_path / "set", "val", images=images)
        assert (data.classes, targets(data)) == (CLASSES, TARGETS)


@pytest.mark.parametrize("given", [False, True])
def test_export_without_images_finds_them_elsewhere(tmp_path, given):
    write_each(tmp_path / "export/obj_train_data", ".txt", yolo_lines)
    put(tmp_path / "export/obj.names", LINES)
    put(tmp_path / "export/train.txt", listed("data/obj_train_data/{}"))
    photos = write_images(tmp_path / "photos")
    data = read_split(tmp_path / "export", images=photos) if given else read_split(tmp_path)
    assert targets(data) == TARGETS


def test_unlabelled_split_takes_no_labels_from_another(tmp_path):
    write_each(tmp_path / "labels/train", ".txt", yolo_lines)
    for split in ("train", "test"):
        write_images(tmp_path / "images" / split)
    put(tmp_path / "data.yaml", "train: images/train\ntest: images/test\n" + NAMES)
    assert not read_split(tmp_path, "test").class_counts().any()


def test_labels_may_lie_partly_beside_their_images(tmp_path):
    write_images(tmp_path / "images")
    (write_each(tmp_path / "labels", ".txt", yolo_lines) / "a.txt").rename(
        tmp_path / "images/a.txt"
    )
    put(tmp_path / "data.yaml", "train: images\n" + NAMES)
    assert targets(read_split(tmp_path)) == TARGETS


@pytest.mark.parametrize("labelled", [1, 2, 3])
def test_unlisted_image_with_no_label_file_is_never_background(tmp_path, labelled):
    write_set(tmp_path, "yolo")
    for name in list(SIZES)[labelled:]:
        (tmp_path / name).with_suffix(".txt").unlink()
    assert list(targets(read_split(tmp_path))) == list(SIZES)[:labelled]
    assert f"do not list (not used): {4 - labelled}" in unused(tmp_path)


def test_lists_of_classes_must_agree_unless_one_is_darknets_own(tmp_path):
    put(write_set(tmp_path / "day", "yolo") / "classes.txt", "cat\ndog")  # before the third was met
    write_set(tmp_path / "night", "yolo")
    assert read_split(tmp_path).classes == CLASSES
    put(tmp_path / "day/new.txt", "dog\ncat").replace(tmp_path / "day/classes.txt")
    with pytest.raises(UserError, match=r"night/classes.txt and .*day/classes.txt name the"):
        read_split(tmp_path)
    (tmp_path / "night/classes.txt").rename(tmp_path / "night/obj.names")
    put(tmp_path / "night/coco.names", "person\nbicycle\ncar")
    assert read_split(tmp_path / "night").classes == CLASSES


def write_ultralytics(root, description=None, splits=("train",)):
    for split in splits:
        write_images(root / "images" / split)
        write_each(root / "labels" / split, ".txt", yolo_lines)
    if description:
        put(root / "data.yaml", description)
    return root


def test_label_studio_ids_win_over_the_order_of_its_list(tmp_path):
    put(write_ultralytics(tmp_path) / "classes.txt", "\n".join(reversed(CLASSES)))
    categories = [dict(id=str(i), name=CLASSES[i]) for i in (2, 0, 1)]
    put(tmp_path / "notes.json", json.dumps(dict(categories=categories, info={})))
    data = read_split(tmp_path)
    assert (data.classes, data.origins[0].names_file) == (CLASSES, tmp_path / "notes.json")


def test_class_ids_may_have_gaps(tmp_path):
    data = read_with(tmp_path, "7 0.5 0.5 0.5 0.5", "names: {7: fox, 0: cat, 1: dog, 2: emu}")
    assert (data.classes[3], data.category_ids) == ("fox", (0, 1, 2, 7))
    assert targets(data)["a.png"] == [(3, (16, 12, 48, 36))]
    with pytest.raises(UserError, match=r"has class 5, but .*data\.yaml lists no such class"):
        read_split(put(tmp_path / "a.txt", "5 0.5 0.5 0.5 0.5").parent)


@pytest.mark.parametrize("name", ["birds", "train", "labels"])
def test_class_names_above_the_given_folder_are_not_read(tmp_path, name):
    put(tmp_path / "coco.yaml", "names: [person, bicycle, car]")
    data = read_split(write_ultralytics(tmp_path / name))
    assert data.classes == read_labels(*data.origins[0][:4]).classes == ("0", "1", "2")


def test_label_folder_in_a_config_has_the_names_and_images_of_its_set(tmp_path):
    put(write_ultralytics(tmp_path / "set", splits=["train", "val"]) / "classes.txt", LINES)
    put(tmp_path / "coco.yaml", "names: [person, bicycle, car]")
    data = read_labels(tmp_path / "set/labels/val")
    assert (data.classes, data.paths[0]) == (CLASSES, str(tmp_path / "set/images/val/a.png"))


@pytest.mark.parametrize(
    ("entries", "missing"),
    [
        ("train: nowhere", "nowhere"),
        ("train: [images/train, ../site_b/photos]", "../site_b/photos"),
        ("train: [images/train, /site_b/images/train]", "/site_b/images/train"),
        ("train: images/train\nval: val/images", "val/images"),
        ("train: images/train\ntest: test.txt", "test.txt"),
    ],
)
def test_path_that_is_not_there_is_refused(tmp_path, entries, missing):
    with pytest.raises(UserError, match=rf"data\.yaml: .* names {missing}, which was not found"):
        read_layout(write_ultralytics(tmp_path, f"{entries}\n{NAMES}"))


@pytest.mark.parametrize("given", ["sample", "sample/data.yaml"])
def test_path_that_exists_wins_over_the_images_beside_the_file(tmp_path, given):
    write_ultralytics(tmp_path / "full")
    write_ultralytics(tmp_path / "sample", "path: ../full\ntrain: images/train\n" + NAMES)
    put(tmp_path / "sample/labels/train/a.txt", "")
    data = read_split(tmp_path / given)
    assert data.paths[0] == str(tmp_path / "full/images/train/a.png") and targets(data) == TARGETS


def test_roboflows_entry_is_beside_the_file_even_if_the_parent_has_one_too(tmp_path):
    for root in (tmp_path, tmp_path / "export"):
        write_set(root / "train/images", "yolo")
    put(tmp_path / "export/data.yaml", "train: ../train/images\n" + NAMES)
    assert read_split(tmp_path / "export").paths[0] == str(tmp_path / "export/train/images/a.png")


def test_list_that_is_rewritten_is_read_as_it_is_now(tmp_path):
    write_ultralytics(tmp_path, "train: train.txt\n" + NAMES)
    for name in ("a.png", "b.png"):
        fold = put(tmp_path / "train.txt", f"./images/train/{name}\n")
        data = read_split(tmp_path)
        assert (list(targets(data)), data.origins[0].split_file) == ([name], fold)
