import json

import pytest
from data.exports import (
    CHANGES,
    CLASSES,
    TARGETS,
    changed,
    clean,
    each,
    targets,
    write,
)
from data.writers import write_set

from reppoints_plugin.data.classes import with_classes
from reppoints_plugin.data.labels import read_labels
from reppoints_plugin.errors import UserError


@pytest.mark.parametrize("change", CHANGES)
def test_changed_file_gives_the_clean_targets(tmp_path, change):
    assert (
        targets(with_classes(read_labels(write(tmp_path / "a.json", changed(change))), CLASSES))
        == TARGETS
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_byte_order_mark_is_read(tmp_path, encoding):
    data = read_labels(write(tmp_path / "a.json", encoding=encoding))
    assert (data.classes, targets(data), data.notes) == (CLASSES, TARGETS, ())


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ("box of zero size", "boxes of zero size (dropped): 1 (a.png)"),
        ("box wholly outside", "boxes outside their image (dropped): 1 (a.png)"),
        ("boxes partly outside", "boxes clipped to their image: 2 (a.png, b.png)"),
        (
            "area 0",
            "objects with no 'area' value (the area of the box is used): "
            "5 (a.png, b.png, c.png, ...)",
        ),
        ("parent category", "unused parent categories (dropped): 1 ('pets')"),
        ("name listed twice", "names listed twice (merged): 1 ('cat')"),
        (
            "class the model lacks",
            "classes not in the model, whose objects are left out: 1 ('bird': 1)",
        ),
    ],
)
def test_each_change_is_counted_with_examples(tmp_path, change, expected):
    data = with_classes(read_labels(write(tmp_path / "a.json", changed(change))), CLASSES)
    assert list(map(str, data.notes)) == [expected]


def test_stated_area_is_kept_and_a_clipped_box_loses_what_was_outside(tmp_path):
    coco = changed("boxes partly outside")
    coco["annotations"][0]["area"] = 123
    data = read_labels(write(tmp_path / "a.json", coco))
    assert data.objects_in(0).areas.tolist() == [123, 24 * 28]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (each("annotations", bbox=[1, 2, 3]), r"annotations\[0\] has 'bbox': \[1, 2, 3\]"),
        (each("annotations", bbox=[1, 2, "3,5", 4]), '"3,5"'),
        (each("annotations", bbox=[1, 2, float("nan"), 4]), "NaN"),
        (each("annotations", bbox=...), "has no 'bbox'"),
        (each("annotations", iscrowd="maybe"), "0 or 1"),
        (each("annotations", category_id=lambda i: i - 1), "'category_id': 0"),
        (each("annotations", image_id=...), "has no 'image_id'"),
        (each("images", id=1), "a.png and b.png, share the id 1"),
        (each("images", width="wide"), "a number of pixels"),
        (each("images", file_name=None), "'file_name': null"),
        (each("categories", id=1), "'cat' and 'dog' share the id 1"),
        (lambda coco: coco.update(categories="cat"), "'categories' is not a list"),
        (lambda coco: coco["images"].clear(), "list no images"),
        (each("annotations", iscrowd=1), "every annotation is a crowd"),
        (lambda coco: coco["annotations"].clear(), "no annotations"),
        (lambda coco: coco.pop("annotations"), "no annotations"),
        (each("annotations", image_id=77), "no annotations.*whose image is not listed"),
    ],
)
def test_unusable_file_is_refused_with_its_name_and_the_cause(tmp_path, change, message):
    with pytest.raises(UserError, match=f"a.json: .*{message}"):
        read_labels(write(tmp_path / "a.json", changed(change))).require_objects()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (json.dumps(clean())[:100].encode(), "not valid JSON"),
        (b"", "not valid JSON"),
        (b"[]", "not COCO JSON"),
        ('{"name": "émeu"}'.encode("cp1252"), "Save it as UTF-8"),
    ],
)
def test_file_that_is_not_coco_json_is_refused(tmp_path, content, message):
    (tmp_path / "a.json").write_bytes(content)
    with pytest.raises(UserError, match=message):
        read_labels(tmp_path / "a.json")


def test_coco_file_needs_no_images_unless_their_folder_is_given(tmp_path):
    path = write(tmp_path / "a.json")
    assert read_labels(path).paths == ()
    assert read_labels(path, tmp_path / "photos").paths[0] == str(tmp_path / "photos/a.png")


def test_folder_with_two_formats_needs_its_format_named(tmp_path):
    write_set(write_set(tmp_path, "voc"), "yolo")
    with pytest.raises(UserError, match=r"as 'voc', 'yolo'\. Choose one with label_format"):
        read_labels(tmp_path)
    assert targets(read_labels(tmp_path, label_format="yolo")) == TARGETS
    with pytest.raises(UserError, match=r"one of 'coco', .* not 'YOLO'"):
        read_labels(tmp_path, label_format="YOLO")
