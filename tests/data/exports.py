"""One small clean data set, and the forms in which labelling tools really export it."""

import json
import random
import zlib

import numpy as np
from PIL import Image

CLASSES = ("cat", "dog", "émeu")
SIZES = {"a.png": (64, 48), "b.png": (48, 64), "c.png": (64, 48), "empty.png": (64, 48)}
# For each image, (label, (x1, y1, x2, y2)), sorted.
TARGETS = {
    "a.png": [(0, (4, 6, 24, 36)), (1, (40, 20, 64, 48))],
    "b.png": [(1, (0, 10, 30, 50)), (2, (20, 40, 40, 60))],
    "c.png": [(0, (30, 5, 50, 15))],
    "empty.png": [],
}


def clean():
    objects = [(i, *target) for i, name in enumerate(SIZES, 1) for target in TARGETS[name]]
    return {
        "images": [
            {"id": i, "file_name": name, "width": width, "height": height}
            for i, (name, (width, height)) in enumerate(SIZES.items(), 1)
        ],
        "annotations": [
            annotation(image_id, label + 1, [x1, y1, x2 - x1, y2 - y1], id=number)
            for number, (image_id, label, (x1, y1, x2, y2)) in enumerate(objects, 1)
        ],
        "categories": [{"id": i, "name": name} for i, name in enumerate(CLASSES, 1)],
    }


def annotation(image_id, category_id, bbox, **more):
    fields = {"id": 99, "image_id": image_id, "category_id": category_id, "bbox": bbox}
    return fields | {"area": bbox[2] * bbox[3], "iscrowd": 0} | more


def write(path, coco=None, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(clean() if coco is None else coco, ensure_ascii=False), encoding)
    return path


def write_images(folder):
    """Noise that differs between folders, so that no image sits in two splits."""
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(zlib.crc32(folder.name.encode()))
    for name, (width, height) in SIZES.items():
        Image.fromarray(rng.integers(0, 256, (height, width, 3), np.uint8)).save(folder / name)
    return folder


def save_with_exif(path, pixels, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(pixels).save(path, exif=exif)


def targets(data):
    """What the reader found, in the form of TARGETS."""
    found = {}
    for place, image in enumerate(data.images):
        objects = data.objects_in(place)
        objects = objects.take(~objects.crowd)
        boxes = map(tuple, objects.boxes.tolist())
        found[image.name] = sorted(zip(objects.labels.tolist(), boxes, strict=True))
    return found


def renumber(coco, section, new_id, new_reference=None):
    key = {"images": "image_id", "categories": "category_id"}[section]
    for record in coco[section]:
        record["id"] = new_id(record["id"])
    for record in coco["annotations"]:
        record[key] = (new_reference or new_id)(record[key])


def scramble(coco, seed):
    """The same labels under other ids and in another order."""
    rng = random.Random(seed)
    for section in ("images", "categories"):
        old = [record["id"] for record in coco[section]]
        new = [rng.choice([int, str])(i) for i in rng.sample(range(3 * len(old)), len(old))]
        renumber(coco, section, dict(zip(old, new, strict=True)).get)
    for record in coco["annotations"]:
        record["id"] = rng.randrange(3)
    for section in ("images", "annotations", "categories"):
        rng.shuffle(coco[section])
    return coco


def each(section, **changes):
    """A change to every record: a new value, a function of the old one, or ... to remove it."""

    def change(coco):
        for record in coco[section]:
            for key, new in changes.items():
                if new is ...:
                    del record[key]
                else:
                    record[key] = new(record[key]) if callable(new) else new

    return change


def add(section, record):
    return lambda coco: coco[section].append(dict(record))


def roboflow_parent(name):
    def change(coco):
        each("categories", supercategory=name)(coco)
        coco["categories"].insert(0, {"id": 0, "name": name, "supercategory": "none"})

    return change


def name_twice(coco):
    coco["categories"].append({"id": 7, "name": "cat"})
    coco["annotations"][-1]["category_id"] = 7


def numbers_as_strings(coco):
    each("images", id=str, width=str, height=str)(coco)
    each("annotations", category_id=str, area=str, iscrowd=str)(coco)
    each("annotations", bbox=lambda box: [str(value) for value in box])(coco)


def class_the_model_lacks(coco):
    coco["categories"].insert(0, {"id": 0, "name": "bird"})
    coco["annotations"].append(annotation(3, 0, [2, 20, 10, 10]))


def partly_outside(coco):
    coco["annotations"][1].update(bbox=[40, 20, 40, 50], area=2000)
    coco["annotations"][2].update(bbox=[-8, 10, 38, 40], area=1520)


def polygon_only(coco):
    coco["annotations"][0].update(bbox=[], segmentation=[[4, 6, 24, 10, 9, 20], [5, 36, 6, 30]])


# Each of these must give TARGETS when it is read for CLASSES.
CHANGES = {
    "clean": lambda coco: None,
    "categories reversed": lambda coco: coco["categories"].reverse(),
    "other category ids": lambda coco: renumber(coco, "categories", lambda i: 30 - 10 * i),
    "names in capitals": each("categories", name=str.upper),
    "names with outer spaces": each("categories", name=lambda name: f" {name}\u00a0"),
    "decomposed accents": each("categories", name=lambda name: name.replace("é", "e\u0301")),
    "parent category": roboflow_parent("pets"),
    "parent named as a class": roboflow_parent("dog"),
    "name listed twice": name_twice,
    "class the model lacks": class_the_model_lacks,
    "annotation ids from 0": each("annotations", id=lambda i: i - 1),
    "annotation ids all equal": each("annotations", id=1),
    "annotation ids missing": each("annotations", id=...),
    "annotation ids as text": each("annotations", id=lambda i: f"box-{i}"),
    "image ids as text": lambda coco: renumber(coco, "images", lambda i: f"frame-{i}"),
    "image ids '1' against 1": lambda coco: renumber(coco, "images", str, int),
    "image ids 1 against 1.0": lambda coco: renumber(coco, "images", int, float),
    "image ids past 64 bits": lambda coco: renumber(coco, "images", lambda i: 2**70 + i),
    "image listed twice": add("images", clean()["images"][0]),
    "area missing": each("annotations", area=...),
    "area 0": each("annotations", area=0),
    "area null": each("annotations", area=None),
    "iscrowd missing": each("annotations", iscrowd=...),
    "numbers as strings": numbers_as_strings,
    "segmentation null": each("annotations", segmentation=None),
    "segmentation empty": each("annotations", segmentation=[]),
    "polygon with no box": polygon_only,
    "sizes null": each("images", width=None, height=None),
    "backslashes": each("images", file_name=lambda name: f"..\\images\\{name}"),
    "Windows folders": each("images", file_name=lambda name: f"C:\\Users\\Zoë\\{name}"),
    "Unix folders": each("images", file_name=lambda name: f"/home/nobody/写真/{name}"),
    "box of zero size": add("annotations", annotation(1, 1, [5, 5, 0, 9])),
    "box wholly outside": add("annotations", annotation(1, 1, [70, 5, 9, 9])),
    "boxes partly outside": partly_outside,
    "box drawn backwards": lambda coco: coco["annotations"][0].update(bbox=[24, 36, -20, -30]),
    "box of an unlisted image": add("annotations", annotation(77, 1, [5, 5, 9, 9])),
    "a crowd": add("annotations", annotation(4, 1, [5, 5, 20, 20], iscrowd=1)),
    "an ignored box": add("annotations", annotation(4, 1, [5, 5, 20, 20], ignore=True)),
}


def changed(change):
    coco = clean()
    (CHANGES[change] if isinstance(change, str) else change)(coco)
    return coco
