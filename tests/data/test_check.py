import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from data.exports import (
    CLASSES,
    annotation,
    changed,
    clean,
    each,
    save_with_exif,
    write,
    write_images,
)
from data.pictures import photo, write_photos
from PIL import Image

from reppoints_plugin.cli import main
from reppoints_plugin.data import verify
from reppoints_plugin.data.check import check_data
from reppoints_plugin.data.sets import for_training, read_sets
from reppoints_plugin.errors import UserError
from reppoints_plugin.files import atomic_write


@pytest.fixture
def root(tmp_path):
    for split in ("train", "val"):
        write(write_images(tmp_path / "data" / split) / "labels.json")
    return tmp_path / "data"


def check(root, classes=None, **kwargs):
    found, notes = read_sets(root, None, None)
    splits = for_training(found, classes or next(iter(found.values())).classes)
    return check_data(splits, notes, **kwargs)


def test_clean_data_gives_counts_and_no_findings(root):
    report = check(root)
    assert (report.classes, report.most_objects) == (CLASSES, 2)
    assert report.summary().splitlines() == [
        "Data: train 4 images, 5 objects; val 4 images, 5 objects",
        "Classes (3): 'cat', 'dog', 'émeu'",
    ]
    rows = [line.split() for line in report.details().splitlines()]
    assert ["train", "4", "1", "5", "0", "2"] in rows
    # The cats are 20x10 and 20x30, twice each.
    assert ["cat", "2", "2", "14", "19", "24"] in rows


def test_class_that_only_validation_has_is_named(root):
    write(root / "val/labels.json", changed("class the model lacks"))
    report = check(root)
    assert report.classes == CLASSES
    assert (
        "val: classes not in the model, whose objects are left out: 1 ('bird': 1)"
        in report.summary()
    )


def test_given_classes_are_kept_or_refused(root):
    report = check(root, ["fox", "DOG"])
    assert report.classes == ("fox", "DOG")
    assert "classes with no object in train: 1 ('fox')" in report.summary()
    with pytest.raises(UserError, match="none of its classes"):
        check(root, ["fox"])


def test_automatic_split_and_its_file_are_reported_once(root):
    write(root / "train/labels.json", changed("box of zero size"))
    summary = check(root / "train").summary()
    assert (summary.count("automatic split"), summary.count("zero size")) == (1, 1)


def test_every_bad_image_is_listed_at_once(root):
    (root / "train/a.png").unlink()
    (root / "train/b.png").write_bytes((root / "train/b.png").read_bytes()[:500])
    (root / "val/a.png").write_bytes(b"")
    Image.new("RGB", (32, 24)).save(root / "val/c.png")
    with pytest.raises(UserError, match="4 images cannot be used") as error:
        check(root)
    for expected in (
        "a.png: there is no such",
        "truncated",
        "a.png: this is not a readable",
        "c.png: the image is",
    ):
        assert expected in str(error.value)


def test_only_changed_images_are_decoded_again(root, monkeypatch):
    before = sorted(root.rglob("*"))
    first = check(root).summary()
    decoded, decode = [], verify.decode_image
    monkeypatch.setattr(verify, "decode_image", lambda p, **k: decoded.append(p) or decode(p, **k))
    Image.new("RGB", (64, 48)).save(root / "val/c.png")
    assert check(root).summary() == first
    assert decoded == [str(root / "val/c.png")]
    assert sorted(root.rglob("*")) == before


def test_cache_that_is_damaged_or_cannot_be_written_changes_nothing(root, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    first = check(root).summary()
    files = [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]
    for path in files:
        path.write_text("[1" * 100)
    assert check(root).summary() == first
    monkeypatch.setenv("XDG_CACHE_HOME", str(files[0]))
    assert check(root).summary() == first


def test_image_in_two_splits_is_found_by_its_pixels(root):
    with Image.open(root / "train/a.png") as image:
        image.save(root / "val/c.png", compress_level=0)
    assert (
        "val images with copies in train (scores will be too high): 1 (c.png ~ a.png)"
        in check(root).summary()
    )


def test_small_objects_are_judged_after_resizing(root):
    # At half size, only the 20x10 cat is narrower than 8 pixels.
    line = "train: objects narrower than the model's smallest stride of 8 px after resizing "
    line += "images to 32x24: 1 (c.png)"
    assert line in check(root, scale=(24, 32)).summary()


def test_exif_decisions_are_reported(root):
    save_with_exif(root / "train/a.png", np.zeros((48, 64, 3), np.uint8), 6)
    save_with_exif(root / "train/b.png", np.ones((48, 64, 3), np.uint8), 6)
    summary = check(root).summary()
    assert (
        "EXIF rotation is ignored): 1 (a.png)" in summary
        and "rotated by their EXIF tag: 1 (b.png)" in summary
    )


def test_more_than_100_objects_in_an_image_is_reported(root):
    coco = clean()
    coco["annotations"] += [annotation(4, 1, [i / 4, 3, 9, 9]) for i in range(130)]
    write(root / "val/labels.json", coco)
    report = check(root)
    assert report.most_objects == 130 and "One image has 130 objects" in report.summary()


def test_unlabelled_test_split_does_not_stop_training(root):
    shutil.copytree(root / "val", root / "test")
    write(root / "test/labels.json", clean() | {"annotations": []})
    assert "test: this split has no objects, so it cannot be scored" in check(root).details()
    write(root / "val/labels.json", clean() | {"annotations": []})
    with pytest.raises(UserError, match="no annotations"):
        check(root)


def test_images_that_no_label_lists_are_counted(root):
    for name in ("train/more.png", "spare/other.png"):
        (root / name).parent.mkdir(exist_ok=True)
        photo(1).save(root / name)
    summary = check(root).summary()
    assert "do not list (not used): 1 (train/more.png)" in summary
    assert "no split reads (not used): 1 (spare/other.png)" in summary


@pytest.mark.parametrize("command", ["predict", "test", "check"])
def test_our_own_drawings_are_not_counted_as_images(root, command):
    for name in ("train/drawn_a.png", "pictures/drawn_a.png"):
        with atomic_write(root / name, command) as file:
            photo(1).save(file, "PNG")
    assert "not used" not in check(root).summary()


def test_an_image_that_two_sets_hold_is_named(root, tmp_path, capsys):
    other = write_photos(tmp_path / "batch", {"new.png": photo(1)})
    write_photos(tmp_path / "more", {"again.png": photo(1)})
    assert (
        main(["check", *map(str, [root, other, tmp_path / "more", "--out", tmp_path / "o"])]) == 0
    )
    printed = capsys.readouterr().out
    assert (
        "more than once in the datasets, each kept with its own labels: 2 (new.png, again.png)"
        in printed
    )
    assert printed.count("train: COCO") == 3


def test_label_studio_export_has_nothing_to_report(tmp_path):
    write_images(tmp_path / "images")
    write(tmp_path / "val.json", changed(each("images", file_name=lambda name: f"images\\{name}")))
    assert check(tmp_path).details().endswith("Nothing is changed or dropped.")


def test_copies_and_frames_across_a_given_split_are_reported(tmp_path):
    train = {"a.png": photo(1), "b_jpg.rf.01.jpg": photo(2), "v_8.png": photo(3)}
    val = {"z.jpg": photo(1), "b_jpg.rf.02.jpg": photo(4), "v_9.png": photo(3, shift=2)}
    write_photos(write_photos(tmp_path, train, file="train.json"), val, file="val.json")
    summary = check(tmp_path).summary()
    assert "copies in train (scores will be too high): 2 (b_jpg.rf.02.jpg ~" in summary
    assert "frames in train (scores will be too high): 1 (v_9.png ~ v_8.png)" in summary


def test_tiles_are_advised_for_small_objects_in_large_images(tmp_path):
    write_photos(tmp_path, {"a.jpg": Image.new("L", (2000, 1500))}, file="val.json")
    # The 15-pixel side becomes 3 at this size, and 15 in tiles of the size.
    assert (
        "typical width is 3 px. Train with --tile 416."
        in check(tmp_path, scale=(416, 416)).summary()
    )
    assert "narrower" not in check(tmp_path, scale=(416, 416), tile=416).summary()


def test_names_are_not_markup_or_control_codes(root):
    write(root / "train/labels.json", changed(each("categories", name=lambda n: f"[red]{n}\x1b")))
    assert "[red]cat\\x1b " in check(root / "train").details()


def test_of_several_processes_only_one_decodes(root, monkeypatch):
    decoded, decode = [], verify.decode_image
    monkeypatch.setattr(verify, "decode_image", lambda p, **k: decoded.append(p) or decode(p, **k))
    paths = list(map(str, (root / "train").glob("*.png")))
    # Threads stand in for them: each call takes the lock through a file of its own opening.
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: verify.verify_images(paths), range(4)))
    assert sorted(decoded) == sorted(paths)


def test_command_keeps_a_file_that_is_not_its_own(root, tmp_path):
    (tmp_path / "samples.jpg").write_text("mine")
    assert main(["check", str(root), "--out", str(tmp_path)]) == 2
    assert (tmp_path / "samples.jpg").read_text() == "mine"


def test_command_prints_the_details_and_draws_a_sheet(root, tmp_path, capsys):
    assert main(["check", str(root), "--out", str(tmp_path / "out")]) == 0
    assert check(root, scale=(416, 416)).details() in capsys.readouterr().out
    with Image.open(tmp_path / "out/samples.jpg") as sheet:
        assert sheet.size == (4 * 410 + 10, 2 * 434 + 10)


@pytest.mark.parametrize(
    ("name", "classes", "images", "objects"),
    [
        ("bccd", 3, 364, 4886),
        ("aquarium", 7, 638, 4815),
        ("coco", 80, 40, 307),
        ("cards", 6, 363, 670),
        ("drone", 3, 499, 3423),
    ],
)
def test_real_data_passes(real_data, name, classes, images, objects):
    report = check(real_data / name)
    splits = report.splits.values()
    assert len(report.classes) == classes
    assert sum(len(split.data.paths) for split in splits) == images
    assert sum(split.data.class_counts().sum() for split in splits) == objects
