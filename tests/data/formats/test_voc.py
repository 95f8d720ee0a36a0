import pytest
from data.exports import CLASSES, TARGETS, targets, write_images
from data.writers import put, read_split, unused, voc_file, voc_object, write_each, write_set

from reppoints_plugin.data.classes import with_classes
from reppoints_plugin.data.layout import read_layout
from reppoints_plugin.errors import UserError


def read_with(root, objects):
    put(write_set(root, "voc") / "a.xml", voc_file("a.png", objects))
    return read_split(root, classes=CLASSES)


@pytest.mark.parametrize(
    ("lists", "expected"),
    [
        (dict(train="a b", val="c", trainval="a b c", cat_train="a"), dict(train="ab", val="c")),
        (dict(trainval="a b", test="c"), dict(train="ab", test="c")),
        (dict(train="a b gone", val="c", test="secret"), dict(train="ab", val="c")),
    ],
)
def test_devkit_takes_its_splits_from_its_lists(tmp_path, lists, expected):
    root = tmp_path / "VOCdevkit/VOC2007"
    write_images(root / "JPEGImages")
    write_images(root / "SegmentationClass")
    write_each(root / "Annotations", ".xml", voc_file)
    for name, stems in lists.items():
        put(root / f"ImageSets/Main/{name}.txt", stems.replace(" ", "\n"))
    layout = read_layout(tmp_path).splits
    assert {split.origins[0].image_dir.name for split in layout.values()} == {"JPEGImages"}
    assert {name: targets(with_classes(split, CLASSES)) for name, split in layout.items()} == {
        name: {f"{stem}.png": TARGETS[f"{stem}.png"] for stem in stems}
        for name, stems in expected.items()
    }


def test_splits_inside_other_folders_are_gathered(tmp_path):
    for folder in ("day/train", "night/train", "day/val"):
        write_set(tmp_path / folder, "voc")
    write_images(tmp_path / "dark").joinpath("a.png").replace(tmp_path / "night/train/a.png")
    paths = {name: split.paths for name, split in read_layout(tmp_path).splits.items()}
    assert paths["train"][:2] == tuple(f"{tmp_path}/{f}/train/a.png" for f in ("day", "night"))
    assert (len(paths["train"]), paths["val"][0]) == (8, f"{tmp_path}/day/val/a.png")


def test_renamed_pair_is_matched_by_the_file_name_and_not_the_stale_tag(tmp_path):
    put(write_set(tmp_path, "voc") / "a.xml", voc_file("a.png").replace("a.png", "c.png"))
    assert targets(read_split(tmp_path)) == TARGETS


def test_difficult_object_is_neither_learned_nor_scored(tmp_path):
    data = read_with(tmp_path, voc_object("cat", (1, 2, 9, 8), "<difficult>1</difficult>"))
    assert data.objects_in(0).crowd.tolist() == [True] and "difficult" in str(data.notes[0])


@pytest.mark.parametrize(
    "objects",
    [
        voc_object(
            "cat",
            (" 20.0 ", 10, 30, 40),
            "<part><name>ear</name><bndbox><xmin>1</xmin></bndbox></part>",
        ),
        voc_object(
            "cat",
            (10, 20, 40, 30),
            "<attributes><attribute><name>rotation</name><value>90</value></attribute></attributes>",
        ),
        "<object><name>cat</name><robndbox><cx>25</cx><cy>25</cy><w>30</w><h>10</h>"
        "<angle>1.5707963268</angle></robndbox></object>",
        "<source><database>roboflow.com</database></source>" + voc_object("cat", (21, 11, 31, 41)),
    ],
)
def test_dialects_give_the_same_box(tmp_path, objects):
    assert targets(read_with(tmp_path, objects))["a.png"] == [(0, (20, 10, 30, 40))]


def test_bad_number_is_named(tmp_path):
    with pytest.raises(UserError, match=r"a\.xml: <ymin> of 'cat' is '2,5'"):
        read_with(tmp_path, voc_object("cat", (1, "2,5", 9, 8)))


def test_lists_that_repeat_train_give_way_to_the_automatic_split(tmp_path):
    write_images(tmp_path / "JPEGImages")
    write_each(tmp_path / "Annotations", ".xml", voc_file)
    for name in ("train", "val", "test", "trainval"):
        put(tmp_path / f"ImageSets/Main/{name}.txt", "a\nb\nc\n")
    assert list(read_layout(tmp_path).splits) == ["train"]
    assert "splits with the same images as train (not used): 2 (val, test)" in unused(tmp_path)


def test_stale_tag_does_not_put_boxes_on_an_image_that_has_its_own(tmp_path):
    put(write_set(tmp_path, "voc") / "gone.xml", voc_file("a.png"))
    assert targets(read_split(tmp_path)) == TARGETS and "1 (gone.xml)" in unused(tmp_path)


def test_label_file_whose_image_is_gone_names_the_missing_image(tmp_path):
    (write_set(tmp_path, "voc") / "a.png").unlink()
    assert read_split(tmp_path).paths[0] == str(tmp_path / "a.png")


def test_stated_suffix_chooses_between_images_of_one_name(tmp_path):
    put(write_set(tmp_path, "voc") / "a.jpg", "")
    assert targets(read_split(tmp_path)) == TARGETS and "1 (a.jpg)" in unused(tmp_path)


def test_list_that_is_given_by_itself_finds_the_devkit(tmp_path):
    write_images(tmp_path / "JPEGImages")
    write_each(tmp_path / "Annotations", ".xml", voc_file)
    data = read_split(put(tmp_path / "ImageSets/Main/val.txt", "b\n"), "val")
    assert data.paths == (str(tmp_path / "JPEGImages/b.png"),)
