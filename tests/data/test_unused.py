"""Three rules that hold for every layout, on generated trees.

Every file is used once or counted. Two candidates for one role are refused. Adding an unrelated
file, a backup or one of our outputs changes no sample.
"""

import json
import os
import random
import shutil
from collections import Counter
from functools import partial

import numpy as np
import pytest
from data.writers import put, voc_object
from PIL import Image

from reppoints_plugin.data.labels import read_labels
from reppoints_plugin.data.layout import read_layout
from reppoints_plugin.errors import UserError
from reppoints_plugin.files import atomic_write

CLASSES = ("cat", "dog")
WIDTH, HEIGHT = 40, 20


def coco_text(boxes):
    rows = list(enumerate(boxes.items()))
    return json.dumps(
        dict(
            images=[dict(id=i, file_name=n, width=WIDTH, height=HEIGHT) for i, (n, _) in rows],
            annotations=[
                dict(image_id=i, category_id=label, bbox=[x, 5, 10, 10])
                for i, (_, (label, x)) in rows
            ],
            categories=[dict(id=i, name=name) for i, name in enumerate(CLASSES)],
        )
    )


def cvat_text(boxes):
    images = (
        f'<image name="{name}"><box label="{CLASSES[label]}" xtl="{x}" ytl="5" xbr="{x + 10}" '
        'ybr="15"/></image>'
        for name, (label, x) in boxes.items()
    )
    return f"<annotations>{''.join(images)}</annotations>"


def voc_text(name, label, x):
    item = voc_object(CLASSES[label], (x, 5, x + 10, 15))
    return f"<annotation><filename>{name}</filename>{item}</annotation>"


def labelme_text(name, label, x):
    shape = dict(label=CLASSES[label], points=[[x, 5], [x + 10, 15]], shape_type="rectangle")
    return json.dumps(dict(shapes=[shape], imagePath=name))


def yolo_text(name, label, x):
    return f"{label} {(x + 5) / WIDTH} 0.5 0.25 0.5\n"


def obb_text(name, label, x):
    left, right = x / WIDTH, (x + 10) / WIDTH
    return f"{label} {left} 0.25 {right} 0.25 {right} 0.75 {left} 0.75\n"


def dota_text(name, label, x):
    return f"gsd:0.5\n{x} 5 {x + 10} 5 {x + 10} 15 {x} 15 {CLASSES[label]} 0\n"


def data_yaml(entry, splits):
    lines = [f"{split}: {entry.format(split)}" for split in splits]
    return {"data.yaml": "\n".join([*lines, "names: [cat, dog]"])}


def lists(path, line, splits):
    return {
        path.format(split): "".join(line.format(split, name[:-4]) + "\n" for name in boxes)
        for split, boxes in splits.items()
    }


def names(splits):
    return {"classes.txt": "cat\ndog"}


# The images' folder, the labels' file or files, their text, and the files that describe the set.
LAYOUTS = {
    "official COCO": ("{}2017", "annotations/instances_{}2017.json", coco_text, None),
    "Roboflow COCO": ("{}", "{}/_annotations.coco.json", coco_text, None),
    "COCO with shared images": ("images", "annotations/{}.json", coco_text, None),
    "CVAT": ("{}/images", "{}/annotations.xml", cvat_text, None),
    "VOC beside": ("{}", "{}/*.xml", voc_text, None),
    "VOC apart": ("{}/images", "{}/annotations/*.xml", voc_text, None),
    "VOC devkit": (
        "JPEGImages",
        "Annotations/*.xml",
        voc_text,
        partial(lists, "ImageSets/Main/{}.txt", "{1}"),
    ),
    "LabelMe": ("{}", "{}/*.json", labelme_text, None),
    "Ultralytics": ("images/{}", "labels/{}/*.txt", yolo_text, partial(data_yaml, "images/{}")),
    "Roboflow YOLO": ("{}/images", "{}/labels/*.txt", yolo_text, partial(data_yaml, "{}/images")),
    "Darknet": (
        "obj_{}_data",
        "obj_{}_data/*.txt",
        yolo_text,
        lambda splits: names(splits) | lists("{}.txt", "data/obj_{}_data/{}.png", splits),
    ),
    "labelImg YOLO": ("{}", "{}/*.txt", yolo_text, names),
    "YOLO-OBB": ("images/{}", "labels/{}/*.txt", obb_text, partial(data_yaml, "images/{}")),
    "DOTA": ("{}/images", "{}/labelTxt/*.txt", dota_text, None),
    "mmrotate's DOTA": ("{}/images", "{}/annfiles/*.txt", dota_text, None),
    "YOLO folders": ("images/{}", "labels/{}/*.txt", yolo_text, names),
}


class Tree:
    """A data set in one layout, with its samples and the number of files that it does not use."""

    def __init__(self, root, layout, seed):
        self.rng = rng = random.Random(f"{layout} {seed}")
        self.given, self.root = root, root / rng.choice(["", "export", "my data/v2"])
        self.images, self.labels, self.text_of, describe = LAYOUTS[layout]
        self.samples, self.label_files, self.spare = {}, [], 0
        splits = {}
        for split in ["train", *rng.sample(["val", "test"], rng.randrange(3))]:
            # Splits in folders of their own may use the same names.
            first = len(splits) * 10 * ("{}" not in self.images or rng.random() < 0.5)
            numbers = range(first, first + rng.randint(1, 4))
            splits[split] = {f"p{n}.png": (rng.randrange(2), rng.randrange(30)) for n in numbers}
            self.write_split(split, splits[split])
        for name, text in (describe(splits) if describe else {}).items():
            put(self.root / name, text)

    def write_split(self, split, boxes):
        self.samples[split] = {
            str(self.image(self.root / self.images.format(split) / name)): [(CLASSES[label], x)]
            for name, (label, x) in boxes.items()
        }
        labels = self.labels.format(split)
        if "*" in labels:
            texts = {labels.replace("*", n[:-4]): self.text_of(n, *box) for n, box in boxes.items()}
        else:
            texts = {labels: self.text_of(boxes)}
        self.label_files += [put(self.root / name, text) for name, text in texts.items()]

    def image(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        pixels = np.frombuffer(self.rng.randbytes(WIDTH * HEIGHT), np.uint8)
        Image.fromarray(pixels.reshape(HEIGHT, WIDTH)).save(path)
        return path

    def any_folder(self):
        return self.rng.choice([self.given, self.root, *(f.parent for f in self.label_files)])

    def add_unrelated_file(self):
        name, text = self.rng.choice(
            [
                ("todo.txt", "label the rest"),
                ("empty.txt", ""),
                ("settings.json", '{"zoom": 2}'),
                ("args.yaml", "epochs: 3\nval: true"),
                ("feed.xml", "<rss/>"),
                ("results.csv", "1,2,3,4,5"),
            ]
        )
        path = self.any_folder() / name
        self.spare += not path.exists()
        put(path, text)

    def add_unrelated_image(self):
        self.image(self.given / self.rng.choice(["docs", "masks/train"]) / "p0.png")
        self.spare += 1

    def add_backup(self):
        file = self.rng.choice(self.label_files)
        if "*" not in self.labels:
            shutil.copy(file, f"{file}.bak")
            return
        copy = self.rng.choice(
            [
                file.parent / "old" / file.name,
                file.with_stem(f"{file.stem} - Copy"),
                file.parent.with_name(f"{file.parent.name}_old") / file.name,
                self.given / "backup" / file.relative_to(self.root),
            ]
        )
        put(copy, self.text_of(f"{file.stem}.png", 0, 30))
        self.spare += 1

    def add_result(self):
        folder = self.any_folder() / self.rng.choice(["", "run"])
        with atomic_write(folder / "curves.png", self.rng.choice(["train", "predict"])) as file:
            Image.new("L", (9, 9)).save(file, "PNG")

    def add_predicted_labels(self):
        out = self.any_folder() / "results"
        self.image(out / "images/default/p0.png")
        with atomic_write(out / "annotations/instances_default.json", "predict.labels") as file:
            file.write(coco_text({"p0.png": (1, 30)}).encode())
        self.spare += 2

    def add_loop(self):
        os.symlink(self.any_folder(), self.any_folder() / "again")

    def add_above(self):
        put(self.given.parent / "classes.txt", "person\nbicycle")
        put(self.given.parent / "train.json", coco_text({"p0.png": (1, 30)}))
        self.image(self.given.parent / "images/p0.png")


def samples(data):
    assert max(Counter(data.paths).values()) == 1
    return {
        path: [
            (data.classes[label], box[0])
            for label, box in zip(*data.objects_in(index)[1:3], strict=True)
        ]
        for index, path in enumerate(data.paths)
    }


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("seed", range(4))
def test_other_files_change_no_sample_and_are_counted(tmp_path, layout, seed):
    tree = Tree(tmp_path / "set", layout, seed)
    additions = [getattr(tree, name) for name in dir(tree) if name.startswith("add_")]
    tree.rng.shuffle(additions)
    for add in [lambda: None, *additions]:
        add()
        splits, notes = read_layout(tree.given)
        assert {name: samples(data) for name, data in splits.items()} == tree.samples, add
        assert sum(finding.total for finding in notes) == tree.spare, (add, notes)
    for name, data in splits.items():
        assert samples(read_labels(*data.origins[0][:4])) == tree.samples[name]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("seed", range(2))
def test_second_copy_of_the_set_is_refused(tmp_path, layout, seed):
    tree = Tree(tmp_path / "first", layout, seed)
    shutil.copytree(tree.given, tmp_path / "second")
    with pytest.raises(UserError, match=r"first/.*second/"):
        read_layout(tmp_path)


@pytest.mark.parametrize("layout", ["Ultralytics", "Roboflow YOLO"])
@pytest.mark.parametrize("seed", range(3))
def test_named_folder_that_is_not_there_is_refused(tmp_path, layout, seed):
    tree = Tree(tmp_path, layout, seed)
    folder = tree.images.format(tree.rng.choice(list(tree.samples)))
    shutil.rmtree(tree.root / folder)
    with pytest.raises(UserError, match=f"{folder}, which was not found"):
        read_layout(tmp_path)
