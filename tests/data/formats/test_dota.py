import pytest
from data.exports import CLASSES, TARGETS, targets, write_images
from data.writers import WRITERS, dota_lines, put, read_split, unused, write_each, write_set

from reppoints_plugin.data.layout import read_layout
from reppoints_plugin.data.shapes import write_shapes
from reppoints_plugin.errors import UserError

TILTED = "20 10 36 22 30 30 14 18"


def read_with(root, text):
    write_images(root / "images")
    put(write_each(root / "labelTxt", ".txt", dota_lines) / "a.txt", text)
    return read_layout(root).splits["train"]


def test_header_lines_are_passed_over_and_difficult_objects_are_crowds(tmp_path):
    lines = [f"{TILTED} {name}" for name in ("a", "b 0", "c 1", "d 2")]
    data = read_with(tmp_path, "\n".join(["imagesource:GoogleEarth", "gsd:null", *lines]))
    assert data.objects_in(0).crowd.tolist() == [False, False, True, True]
    assert list(map(str, data.notes)) == [
        "difficult objects, ignored in training and scoring: 2 (a.png)"
    ]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("20 10 36 22 30 30 14 cat", "line 2, .* must have eight coordinates"),
        ("20 10 36 22 30 30 14 cat 0", "a corner in line 2 is 'cat'"),
        (f"{TILTED} 5 cat 0", "line 2, .* must have eight coordinates"),
        (f"{TILTED} sea lion", "line 2, .* must have eight coordinates"),
        (f"{TILTED} cat 0.93", "line 2, .* a difficulty of 0, 1 or 2"),
        ("20 10 36 22 30 30 14 nan cat 0", "a corner in line 2 is 'nan'"),
    ],
)
def test_bad_line_is_named(tmp_path, line, cause):
    with pytest.raises(UserError, match=rf"a\.txt: {cause}"):
        read_with(tmp_path, "gsd:1\n" + line)


def test_lines_may_end_in_carriage_returns(tmp_path):
    put(write_images(tmp_path) / "a.txt", f"gsd:1\r{TILTED} cat 0\r")
    assert read_split(tmp_path).classes == ("cat",)


def test_classes_may_be_numbers_in_a_folder_called_labeltxt(tmp_path):
    write_images(tmp_path / "images")
    put(tmp_path / "labelTxt/a.txt", f"{TILTED} 7 0")
    assert read_split(tmp_path).classes == ("7",)


def test_roboflows_data_yaml_does_not_make_it_a_yolo_set(tmp_path):
    read_with(tmp_path / "train", dota_lines("a.png"))
    put(tmp_path / "data.yaml", "train: train/images\nnames: [cat, dog, émeu]")
    assert targets(read_split(tmp_path)) == TARGETS and "data.yaml" in unused(tmp_path)


@pytest.mark.parametrize("label_format", ["dota", "yolo"])
def test_each_text_format_reads_only_its_own_folders(tmp_path, label_format):
    write_images(tmp_path / "set/images")
    WRITERS["dota"](tmp_path / "set/labelTxt")
    WRITERS["yolo"](tmp_path / "set/labels")
    data = read_split(tmp_path, classes=CLASSES, label_format=label_format)
    assert targets(data) == TARGETS


def test_generated_set_inside_another_is_not_read(tmp_path):
    write_shapes(write_set(tmp_path, "dota") / "demo", train=2, val=1, test=0, oriented=True)
    assert targets(read_split(tmp_path)) == TARGETS
    assert list(read_layout(tmp_path / "demo").splits) == ["train", "val"]


@pytest.mark.parametrize(
    ("name", "objects"), [("ships", [1045, 260, 532]), ("drone-obb", [2435, 370, 618])]
)
def test_real_oriented_sets_are_read_as_they_lie(real_data, name, objects):
    splits, notes = read_layout(real_data / name)
    assert [data.objects.boxes.shape for data in splits.values()] == [(n, 8) for n in objects]
    assert not notes
