from pathlib import Path

import pytest
from data.exports import CLASSES, changed, each, write

from reppoints_plugin.data.classes import class_places, with_classes
from reppoints_plugin.data.labels import read_labels
from reppoints_plugin.errors import UserError


@pytest.mark.parametrize(
    "change",
    ["categories reversed", "parent category", "parent named as a class", "name listed twice"],
)
def test_own_classes_and_ids_are_those_of_the_clean_file(tmp_path, change):
    data = read_labels(write(tmp_path / "a.json", changed(change)))
    assert (data.classes, data.category_ids) == (CLASSES, (1, 2, 3))


def test_unused_class_that_is_no_parent_is_kept(tmp_path):
    coco = changed(each("categories", supercategory="none"))
    coco["categories"].append({"id": "10", "name": "fox", "supercategory": "none"})
    assert read_labels(write(tmp_path / "a.json", coco)).classes == (*CLASSES, "fox")


def test_kind_of_space_does_not_tell_classes_apart():
    assert class_places(Path("f"), ["red\u00a0fox", "sea  cow"], ["sea_cow", "red fox"]) == [1, 0]


def test_exact_names_win_so_case_can_tell_classes_apart():
    assert class_places(Path("f"), ["A", "a", "b", "z"], ["a", "A", "B"]) == [1, 0, 2, -1]


@pytest.mark.parametrize(
    ("names", "classes", "message"),
    [
        (["CAT"], ["cat", "Cat"], "cannot be matched one to one"),
        (["cat", "Cat"], ["cat"], "cannot be matched one to one"),
        (["cat"], ["cat", "cat "], "'cat' twice"),
    ],
)
def test_names_that_cannot_be_matched_are_refused(names, classes, message):
    with pytest.raises(UserError, match=message):
        class_places(Path("f"), names, classes)


def test_underscore_matches_a_space():
    assert class_places(Path("f"), ["traffic light", "a_b"], ["a b", "Traffic_light"]) == [1, 0]


def test_labels_that_share_no_class_with_the_model_are_refused(tmp_path):
    with pytest.raises(UserError, match=r"none of its classes \('cat'.* the model's \('fox'\)"):
        with_classes(read_labels(write(tmp_path / "a.json")), ["fox"])


def test_a_hyphen_matches_a_space_as_dota_writes_one():
    assert class_places(Path("f"), ["sea-star"], ["fish", "sea star"]) == [1]
