import shutil

import pytest
from data.pictures import names, ordinary, photo, write_photos
from mmengine.dataset import ClassBalancedDataset, ConcatDataset

from reppoints_plugin.data import provenance
from reppoints_plugin.data.dataset import CocoDataset
from reppoints_plugin.data.layout import find_layout
from reppoints_plugin.errors import UserError


def dataset(root):
    return CocoDataset(**find_layout(root)["train"].dataset_fields(), serialize_data=False)


def record(root, earlier=None):
    return provenance.trained_on(dataset(root), earlier)


@pytest.fixture
def root(tmp_path):
    return write_photos(tmp_path / "data", ordinary(20))


def test_moved_set_is_the_same_and_other_images_or_labels_are_named(root, tmp_path):
    before = record(root)
    assert not provenance.data_change(before, record(shutil.copytree(root, tmp_path / "moved")))
    first = min(names(find_layout(root)["train"]))
    write_photos(root, ordinary(20), labels={first: [1, 1]})
    assert "labels of the training images changed" in provenance.data_change(before, record(root))
    other = record(write_photos(tmp_path / "other", ordinary(20, seed=1)))
    assert "training images changed (" in provenance.data_change(before, other)


def test_record_sees_through_wrappers_and_keeps_earlier_runs(root, tmp_path):
    other = write_photos(tmp_path / "other", ordinary(10, seed=1))
    balanced = ClassBalancedDataset(dataset(root), 0.1)
    assert provenance.fingerprint(balanced) == provenance.fingerprint(dataset(root))
    both = ConcatDataset([dataset(root), dataset(other)])
    assert provenance.trained_on(both)["seen"] == record(other, earlier=record(root))["seen"]
    assert provenance.fingerprint(both) != provenance.fingerprint(dataset(root))


def test_lone_file_is_scored_whole_unless_the_checkpoint_trained_on_it(root, tmp_path):
    trained = record(root)
    new = write_photos(tmp_path / "new", ordinary(20, seed=1))  # the same names
    name, split = provenance.split_to_score(find_layout(new), None, trained)
    assert (name, len(names(split)), provenance.leak_warning(split, trained)) == ("all", 20, "")

    name, split = provenance.split_to_score(find_layout(root), None, trained)
    assert (name, names(split)) == ("val", names(find_layout(root)["val"]))
    assert provenance.leak_warning(split, trained) == ""
    _, split = provenance.split_to_score(find_layout(root), "all", trained)
    assert f"trained on {trained['images']} of these 20" in provenance.leak_warning(split, trained)
    with pytest.raises(UserError, match="no split 'test', only train, val"):
        provenance.split_to_score(find_layout(root), "test", trained)


def test_resized_copy_of_the_training_set_is_not_validated_on(root, tmp_path):
    trained, learned = record(root), names(find_layout(root)["train"])
    smaller = {name: image.resize((48, 36)) for name, image in ordinary(20).items()}
    layout = find_layout(write_photos(tmp_path / "small", smaller | {"new.png": photo(77)}))
    assert names(layout["val"]) & learned, "new pixels draw new lots"
    followed = provenance.follow_checkpoint(layout, trained)
    assert provenance.leak_warning(followed["val"], trained) == ""
    assert learned <= names(followed["train"]) and names(followed["val"])


def test_format_1_run_keeps_its_split_and_says_what_is_not_known(root, tmp_path):
    inner = dict(data_root=str(root), ann_file="labels.json", part="train")
    old = provenance.trained_on_of_format_1(
        dict(train_dataloader=dict(dataset=dict(dataset=inner)))
    )
    name, split = provenance.split_to_score(find_layout(root), None, old)
    assert (name, split.part) == ("val", "val-v1")
    assert "does not record" in provenance.leak_warning(split, old)
    assert "trained on" in provenance.leak_warning(split.whole(), old)

    moved = find_layout(shutil.copytree(root, tmp_path / "moved"))
    name, split = provenance.split_to_score(moved, None, old)
    assert name == "all" and "may be among them" in provenance.leak_warning(split, old)
    resumed = provenance.follow_checkpoint(moved, old, resuming=True)
    assert [split.part for split in resumed.values()] == ["train-v1", "val-v1"]
    # The resumed run's own checkpoints go on with that split.
    again = provenance.trained_on(CocoDataset(**resumed["train"].dataset_fields()), old)
    assert provenance.follow_checkpoint(moved, again, resuming=True) == resumed
    assert provenance.split_to_score(moved, None, again)[1].part == "val-v1"
