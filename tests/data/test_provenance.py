import shutil
from dataclasses import asdict

import pytest
from data.pictures import divided, names, ordinary, photo, write_photos
from mmengine.dataset import ClassBalancedDataset, ConcatDataset

from reppoints_plugin.data.dataset import CocoDataset
from reppoints_plugin.data.layout import read_layout
from reppoints_plugin.data.provenance import TrainedOn
from reppoints_plugin.data.sets import for_scoring
from reppoints_plugin.errors import UserError


def dataset(root):
    return CocoDataset(ann_file="labels.json", split=divided(root)["train"], serialize_data=False)


def record(root, seen_before=""):
    return TrainedOn.of(dataset(root), seen_before)


def scored(root, trained, name=None):
    name, split = for_scoring(read_layout(root).splits, name, trained)
    return name, names(split), trained.warning(split.labels, split.part)


@pytest.fixture
def root(tmp_path):
    return write_photos(tmp_path / "data", ordinary(20))


def test_moved_set_is_the_same_and_other_images_or_labels_are_named(root, tmp_path):
    before = record(root)
    assert not before.change_to(record(shutil.copytree(root, tmp_path / "moved")))
    first = min(names(divided(root)["train"]))
    write_photos(root, ordinary(20), labels={first: [1, 1]})
    assert "labels of the training images changed" in before.change_to(record(root))
    other = record(write_photos(tmp_path / "other", ordinary(20, seed=1)))
    assert "training images changed (" in before.change_to(other)


def test_record_sees_through_wrappers_and_keeps_earlier_runs(root, tmp_path):
    other = write_photos(tmp_path / "other", ordinary(10, seed=1))
    assert TrainedOn.of(ClassBalancedDataset(dataset(root), 0.1)) == record(root)
    both = TrainedOn.of(ConcatDataset([dataset(root), dataset(other)]))
    assert both.seen == record(other, record(root).seen).seen
    assert both.fingerprint != record(root).fingerprint


def test_record_reads_back_and_drops_values_of_the_wrong_type(root):
    trained = record(root)
    assert TrainedOn.read(asdict(trained)) == trained
    assert TrainedOn.read(dict(seen=[1], images="x", other=1)) == TrainedOn.read(3) == TrainedOn()


def test_lone_file_is_scored_whole_unless_the_checkpoint_trained_on_it(root, tmp_path):
    trained = record(root)
    new = write_photos(tmp_path / "new", ordinary(20, seed=1))  # the same names
    assert scored(new, trained) == ("all", ordinary(20).keys(), "")
    assert scored(root, trained) == ("val", names(divided(root)["val"]), "")
    assert f"trained on {trained.images} of these 20" in scored(root, trained, "all")[2]
    with pytest.raises(UserError, match="no split 'test', only train, val"):
        scored(root, trained, "test")


def test_the_stored_list_decides_what_is_scored_when_the_set_has_grown(root):
    trained, held_out = record(root), names(divided(root)["val"])
    write_photos(root, ordinary(60))
    assert names(divided(root)["val"]) != held_out
    assert scored(root, trained) == ("val", held_out, "")
    _, split = for_scoring(read_layout(root).splits, None, trained)
    assert "new since the training run (not used for validation): 40" in str(split.labels.notes[-1])


def test_a_new_set_that_shares_two_images_with_the_run_is_scored_whole(root, tmp_path):
    shared = {min(names(split)) for split in divided(root).values()}
    photos = {f"old_{name}": ordinary(20)[name] for name in shared} | ordinary(20, seed=1)
    name, images, warning = scored(write_photos(tmp_path / "new", photos), record(root))
    assert (name, len(images)) == ("all", 22) and "trained on 1 of these 22" in warning


def test_the_held_out_images_alone_are_scored_whole(root, tmp_path):
    held_out = names(divided(root)["val"])
    photos = {name: ordinary(20)[name] for name in held_out} | {"new.png": photo(77)}
    assert scored(write_photos(tmp_path / "new", photos), record(root))[::2] == ("all", "")


def test_resized_copy_of_the_training_set_is_not_validated_on(root, tmp_path):
    trained, learned = record(root), names(divided(root)["train"])
    smaller = {name: image.resize((48, 36)) for name, image in ordinary(20).items()}
    small = write_photos(tmp_path / "small", smaller | {"new.png": photo(77)})
    assert names(divided(small)["val"]) & learned, "new pixels have new hashes"
    followed = divided(small, trained)
    assert trained.warning(followed["val"].labels, "val") == ""
    assert learned <= names(followed["train"]) and names(followed["val"])


def test_recompressed_copies_under_other_names_are_warned_of(root, tmp_path):
    learned = sorted(names(divided(root)["train"]))[:3]
    copies = {f"other{n}.jpg": ordinary(20)[name] for n, name in enumerate(learned)}
    test = write_photos(tmp_path / "new", copies | {"new.png": photo(77)}, file="test.json")
    assert "trained on 3 of these 4 images" in scored(test, record(root))[2]


def test_format_1_run_keeps_its_split_and_says_what_is_not_known(root, tmp_path):
    old = TrainedOn(split_by_name=True, label_file=str(root / "labels.json"))
    by_name = {"p006.png", "p008.png", "p010.png", "p015.png"}
    name, images, warning = scored(root, old)
    assert (name, images) == ("val", by_name) and "does not record" in warning
    assert "trained on" in scored(root, old, "all")[2]

    moved = shutil.copytree(root, tmp_path / "moved")
    name, _, warning = scored(moved, old)
    assert name == "all" and "may have seen these" in warning
    assert names(divided(moved, old, resuming=True)["val"]) == by_name


def test_a_run_does_not_resume_on_images_that_it_never_divided(root, tmp_path):
    other = write_photos(tmp_path / "other", ordinary(20, seed=1))
    with pytest.raises(UserError, match="not the images that the run split"):
        divided(other, record(root), resuming=True)
