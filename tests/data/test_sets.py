"""Several sets as one, and `--classes`."""

import random

import pytest
from data.exports import write
from data.pictures import names, ordinary, write_photos

from reppoints_plugin.data.formats.base import read_json
from reppoints_plugin.data.sets import (
    chosen_classes,
    for_scoring,
    for_training,
    read_named,
    read_sets,
    side_of,
)
from reppoints_plugin.errors import UserError


def write_yolo(root, photos, classes, labels):
    """One box in the middle of each image, of the class that `labels` gives it."""
    root.mkdir()
    (root / "classes.txt").write_text("\n".join(classes))
    for (name, image), label in zip(photos.items(), labels, strict=True):
        image.save(root / name)
        (root / name).with_suffix(".txt").write_text(f"{label} 0.5 0.5 0.5 0.5")
    return root


def objects(labels):
    rows = zip(labels.objects.images, labels.objects.labels, strict=True)
    return sorted((labels.paths[image], labels.classes[label]) for image, label in rows)


@pytest.fixture
def first(tmp_path):
    return write_photos(tmp_path / "first", ordinary(10), labels={"p003.png": [2]})


@pytest.mark.parametrize("seed", range(4))
def test_joined_sets_hold_each_object_of_each_set_under_its_class_name(first, tmp_path, seed):
    rng = random.Random(seed)
    classes = rng.sample(["DOG", "cat", "fox"], 3)
    second = write_yolo(tmp_path / "second", ordinary(6, 1), classes, rng.choices(range(3), k=6))
    joined = read_sets([first, second], None, None).splits["train"]
    alone = [read_sets(root, None, None).splits["train"] for root in (first, second)]
    assert joined.classes == ("cat", "dog", "fox")
    assert objects(joined) == sorted((p, name.lower()) for own in alone for p, name in objects(own))
    assert len({image.id for image in joined.images}) == 16  # although their names repeat


def test_a_batch_with_no_splits_joins_the_training_split_only(first, tmp_path):
    write_photos(first, {f"v{n}": image for n, image in ordinary(3, 2).items()}, file="val.json")
    batch = write_yolo(tmp_path / "batch", ordinary(2, 1), ["dog"], [0, 0])
    splits = for_training(read_sets([first, batch], None, None).splits, ["cat", "dog"])
    assert [(len(s.labels.images), s.part) for s in splits.values()] == [(12, None), (3, None)]


def test_the_arguments_of_a_split_read_the_same_images_again(first, tmp_path):
    second = write_yolo(tmp_path / "second", ordinary(9, 1), ["cat"], [0] * 9)
    val = for_training(read_sets([first, second], None, None).splits, ["cat", "dog"])["val"]
    arguments = val.arguments()
    part = arguments.pop("part")
    assert side_of(read_named(**arguments), part, val.held_out).labels.paths == val.labels.paths


def test_a_set_that_is_given_twice_is_refused(first):
    with pytest.raises(UserError, match="each dataset once"):
        read_sets([first, first / "images" / ".."], None, None)


def test_each_call_reads_the_files_as_they_are(first):
    before = read_sets(first, None, None).splits["train"]
    write(first / "labels.json", read_json(first / "labels.json") | dict(annotations=[]))
    assert len(before.objects.labels) == 10
    assert len(read_sets(first, None, None).splits["train"].objects.labels) == 0


def test_chosen_classes_take_the_labels_spelling_and_keep_all_images(first):
    found = read_sets(first, None, None).splits
    classes = chosen_classes(found["train"], ["CAT"])
    splits = for_training(found, classes)
    assert classes == ["cat"] and names(splits["train"]) | names(splits["val"]) == {*ordinary(10)}
    assert sum(split.labels.class_counts().sum() for split in splits.values()) == 9
    with pytest.raises(
        UserError, match=r"has no class 'cow'\. For --classes, choose from 'cat', 'dog'"
    ):
        chosen_classes(found["train"], ["cat", "cow"])


def test_an_unlabelled_test_split_is_scored_only_on_request(first):
    photos = {f"t{name}": image for name, image in ordinary(3, 2).items()}
    write_photos(first, {f"v{n}": image for n, image in ordinary(3, 1).items()}, file="val.json")
    write_photos(first, photos, file="test.json")
    assert for_scoring(read_sets(first, None, None).splits, None, None)[0] == "test"
    write(first / "test.json", read_json(first / "test.json") | dict(annotations=[]))
    found = read_sets(first, None, None).splits
    assert [for_scoring(found, name, None)[0] for name in (None, "test")] == ["val", "test"]
    assert for_scoring({"test": found["test"]}, None, None)[0] == "test"


def test_a_test_split_without_the_chosen_class_does_not_stop_training(first, tmp_path):
    others = write_yolo(tmp_path / "others", ordinary(2, 1), ["fox"], [0, 0])
    train, foxes = (read_sets(root, None, None).splits["train"] for root in (first, others))
    assert not for_training(dict(train=train, test=foxes), ["cat"])["test"].labels.has_objects
    with pytest.raises(UserError, match="none of its classes"):
        for_training(dict(train=train, val=foxes), ["cat"])
