import random
import re

import numpy as np
import pytest
import torch
from data.exports import CLASSES, TARGETS, targets, write_images
from data.writers import WRITERS, put, read_split, unused, write_each, write_set

from reppoints_plugin import geometry
from reppoints_plugin.cli import main
from reppoints_plugin.data.classes import with_classes
from reppoints_plugin.data.dataset import CocoDataset
from reppoints_plugin.data.layout import read_layout
from reppoints_plugin.errors import UserError
from reppoints_plugin.evaluation.metric import CocoMetric

every_format = pytest.mark.parametrize("label_format", WRITERS)


def label_files(root):
    return sorted(path for path in root.rglob("*.*") if path.suffix != ".png")


def average_precision(data):
    """Of detections that are each a little further off than the last."""
    meta = dict(classes=CLASSES)
    ann_file, image_dir, label_format, subset, _, _ = data.origins[0]
    fields = dict(ann_file=str(ann_file), label_format=label_format, subset=subset)
    prefix = dict(img=str(image_dir))
    dataset = CocoDataset(**fields, data_prefix=prefix, metainfo=meta, serialize_data=False)
    metric = CocoMetric(**fields)
    metric.dataset_meta = meta
    for index, (name, objects) in enumerate(TARGETS.items()):
        info = dataset.get_data_info(index)
        assert info["img_path"].endswith(name)
        assert [(o["bbox_label"], tuple(o["bbox"])) for o in info["instances"]] == objects
        found = dict(
            bboxes=torch.tensor([box for _, box in objects]).reshape(-1, 4) + 0.9 * (index + 1),
            labels=torch.tensor([label for label, _ in objects]),
            scores=torch.full([len(objects)], 0.9 - index / 10),
        )
        metric.process(None, [dict(info, pred_instances=found)])
    return metric.evaluate(len(dataset))["coco/bbox_mAP"]


def test_one_set_in_every_format_gives_the_same_targets_and_ap(tmp_path):
    scores = set()
    for label_format in WRITERS:
        for split in ("train", "valid"):
            write_set(tmp_path / label_format / split, label_format)
        splits, notes = read_layout(tmp_path / label_format)
        assert {data.origins[0].label_format for data in splits.values()} == {label_format}
        assert not (notes or splits["train"].notes or splits["val"].notes)
        scores.add(average_precision(splits["val"]))
    assert len(scores) == 1 and 0.2 < scores.pop() < 0.9


@every_format
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them_are_read(tmp_path, label_format, encoding):
    for path in label_files(write_set(tmp_path, label_format)):
        path.write_bytes(path.read_text("utf-8").replace("\n", "\r\n").encode(encoding))
    assert targets(read_split(tmp_path, classes=CLASSES)) == TARGETS


@every_format
def test_images_are_found_below_the_folder_or_given(tmp_path, label_format, capsys):
    WRITERS[label_format](tmp_path / "set/exported")
    assert main(["check", str(tmp_path / "set"), "--out", str(tmp_path / "out")]) == 2
    error = capsys.readouterr().err
    assert "--images DIR" in error and len(error.splitlines()) <= 2
    photos = write_images(tmp_path / "photos/day one")
    for data in (read_split(tmp_path / "set", images=photos.parent), read_split(tmp_path)):
        assert data.origins[0].image_dir == photos
        assert targets(with_classes(data, CLASSES)) == TARGETS


@every_format
def test_two_folders_that_could_hold_the_images_are_refused(tmp_path, label_format):
    WRITERS[label_format](tmp_path / "exported")
    write_images(tmp_path / "photos")
    resized = write_images(tmp_path / "resized")
    with pytest.raises(UserError, match=r"any of .*photos/a\.png', .*resized/a\.png'.* --images"):
        read_layout(tmp_path)
    assert read_split(tmp_path, images=resized).paths[0] == str(resized / "a.png")


@every_format
def test_labels_are_read_as_they_are_now(tmp_path, label_format):
    name = "sea-lion" if label_format == "dota" else "sea\u00a0lion"
    assert "dog" in read_split(write_set(tmp_path, label_format)).classes
    for path in label_files(tmp_path):
        path.write_text(path.read_text("utf-8").replace("dog", name), "utf-8")
    assert name.replace("\u00a0", " ") in read_split(tmp_path).classes


@every_format
def test_looping_links_give_each_image_once(tmp_path, label_format):
    root = write_set(tmp_path / "set", label_format)
    write_set(tmp_path / "other", label_format)
    for name, target in dict(a=".", b=".", up="..").items():
        (root / name).symlink_to(target)
    assert len(read_split(root).paths) == 4 and not unused(root)


@every_format
def test_labels_are_found_at_any_depth(tmp_path, label_format):
    write_set(tmp_path.joinpath(*"abcdefgh"), label_format)
    assert targets(read_split(tmp_path, classes=CLASSES)) == TARGETS


@every_format
def test_label_studios_prefix_is_not_part_of_an_images_name(tmp_path, label_format):
    write_images(tmp_path / "images")
    WRITERS[label_format](tmp_path / "labels")
    for path in label_files(tmp_path):
        put(path, re.sub(r"(\w+\.png)", r"a3fa9c1b-\1", path.read_text("utf-8")))
        if f"{path.stem}.png" in TARGETS:
            path.rename(path.with_name(f"a3fa9c1b-{path.name}"))
    data = read_split(tmp_path)
    assert data.paths == tuple(str(tmp_path / "images" / name) for name in TARGETS)
    assert data.image_counts().tolist() == [2, 2, 1, 0]


@pytest.mark.parametrize("label_format", ["cvat", "labelme", "voc", "yolo", "dota"])
def test_two_formats_must_agree(tmp_path, label_format):
    write_set(write_set(tmp_path, label_format), "coco")
    assert "the same labels in another format" in unused(tmp_path)
    put(tmp_path / "labels.json", (tmp_path / "labels.json").read_text().replace("[30,", "[20,"))
    with pytest.raises(
        UserError, match=r"COCO JSON in 'labels.json' and as .* different boxes for c\.png"
    ):
        read_layout(tmp_path)
    chosen = read_split(tmp_path, label_format=label_format)
    assert targets(chosen) == TARGETS and "labels.json" in unused(
        tmp_path, label_format=label_format
    )
    assert read_split(tmp_path / "labels.json").origins[0].label_format == "coco"


@every_format
@pytest.mark.parametrize("kept", [0.0, 0.9])
def test_format_that_cannot_be_read_does_not_give_way_to_another(tmp_path, label_format, kept):
    damaged = label_files(write_set(tmp_path, label_format))[0]
    put(damaged, damaged.read_text("utf-8")[: int(kept * damaged.stat().st_size)] + "? ? ?")
    write_set(tmp_path, "cvat" if label_format == "coco" else "coco")
    with pytest.raises(UserError, match=damaged.name):
        read_layout(tmp_path)


def test_other_programs_files_that_do_not_parse_are_no_second_format(tmp_path):
    put(write_set(tmp_path, "voc") / "metadata.json", '{"a": 1}\n{"a": 2}\n')
    put(tmp_path / "deploy.yaml", "namespace: {{ x }\n")
    assert read_split(tmp_path).origins[0].label_format == "voc"


@pytest.mark.parametrize("text", ["", "a photo of a cat"])
def test_other_text_files_with_the_names_of_images_are_no_second_format(tmp_path, text):
    write_each(write_set(tmp_path, "coco"), ".txt", lambda name: text)
    assert read_split(tmp_path).origins[0].label_format == "coco"


@pytest.mark.parametrize("label_format", ["cvat", "voc"])
def test_xml_entities_are_refused(tmp_path, label_format):
    path = label_files(write_set(tmp_path, label_format))[0]
    put(path, '<!DOCTYPE a [<!ENTITY e "cat">]>' + path.read_text("utf-8").replace("cat", "&e;"))
    with pytest.raises(UserError, match="declares XML entities"):
        read_layout(tmp_path)


ODD = [
    "",
    "nan",
    "1e999",
    "-1",
    "9" * 400,
    "null",
    "[]",
    "{}",
    '""',
    "true",
    "\0",
    "é",
    "[[]]",
    "../",
    "\\ud800",
]


def damage(content, rng):
    if rng.random() < 0.25:
        start = rng.randrange(len(content) + 1)
        return (
            content[:start]
            + rng.randbytes(rng.randrange(3))
            + content[start + rng.choice([1, 9, 999]) :]
        )
    text = content.decode(errors="ignore")
    pattern = rng.choice([r"[\d.]+", r"\w+", r'"[^"]*"', r"\[[^][]*]", r"\{[^{}]*}", r"<[^<>]*>"])
    if not (spans := [match.span() for match in re.finditer(pattern, text)]):
        return content
    start, stop = rng.choice(spans)
    return (text[:start] + rng.choice(ODD) + text[stop:]).encode()


@every_format
@pytest.mark.parametrize("seed", [0])
def test_damaged_labels_give_clean_boxes_or_a_message(
    tmp_path, tmp_path_factory, label_format, seed
):
    sheets = tmp_path_factory.mktemp("sheets")
    write_set(tmp_path, label_format)
    if label_format == "yolo":
        put(tmp_path / "data.yaml", 'path: x\ntrain: "train.txt"\nnames: [cat, dog, emu]\n')
        put(tmp_path / "train.txt", "./a.png\ndata/b.png\nc.png\n")
    rng, outcomes = random.Random(seed), set()
    for _ in range(40):
        path = rng.choice(label_files(tmp_path))
        content = path.read_bytes()
        path.write_bytes(damage(content, rng))
        try:
            splits, _ = read_layout(tmp_path, oriented=rng.random() < 0.5)
        except UserError as error:
            assert str(tmp_path) in str(error)
            outcomes.add("refused")
        else:
            boxes = splits["train"].objects.boxes
            assert np.isfinite(boxes).all() and (geometry.sides(boxes) > 0).all()
            if not "".join(splits["train"].classes).isprintable():  # The report prints them.
                assert main(["check", str(tmp_path), "--out", str(sheets)]) in (0, 2)
            outcomes.add("read")
        path.write_bytes(content)
    assert outcomes == {"read", "refused"}
