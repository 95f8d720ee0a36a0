"""Labels written as each tool writes them. They are given as in `exports.TARGETS`."""

import json
from xml.sax.saxutils import escape, quoteattr

from data.exports import CLASSES, SIZES, TARGETS, write, write_images

from reppoints_plugin.data.classes import with_classes
from reppoints_plugin.data.layout import read_layout


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")
    return path


def yolo_lines(name):
    width, height = SIZES[name]
    return "".join(
        f"{label} {(x1 + x2) / 2 / width:.6f} {(y1 + y2) / 2 / height:.6f} "
        f"{(x2 - x1) / width:.6f} {(y2 - y1) / height:.6f}\n"
        for label, (x1, y1, x2, y2) in TARGETS[name]
    )


def dota_lines(name):
    return "".join(
        f"{x1} {y1} {x2} {y1} {x2} {y2} {x1} {y2} {CLASSES[label]} 0\n"
        for label, (x1, y1, x2, y2) in TARGETS[name]
    )


def voc_object(name, box, more=""):
    tags = "".join(
        f"<{t}>{v}</{t}>" for t, v in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
    )
    return f"<object><name>{escape(name)}</name>{more}<bndbox>{tags}</bndbox></object>\n"


def voc_file(name, objects=None):
    width, height = SIZES[name]
    if objects is None:
        objects = "".join(voc_object(CLASSES[label], box) for label, box in TARGETS[name])
    return (
        f"<annotation>\n<filename>{name}</filename><size><width>{width}</width>"
        f"<height>{height}</height></size>\n{objects}</annotation>"
    )


def labelme_file(name, shapes=None):
    if shapes is None:
        shapes = [
            dict(label=CLASSES[label], points=[box[2:], box[:2]], shape_type="rectangle")
            for label, box in TARGETS[name]
        ]
    width, height = SIZES[name]
    return json.dumps(dict(shapes=shapes, imagePath=name, imageWidth=width, imageHeight=height))


def cvat_images(more=""):
    return "".join(
        f'<image name="{name}" width="{width}" height="{height}" {more}>\n'
        + "".join(
            f'<box label={quoteattr(CLASSES[label])} xtl="{x1}" ytl="{y1}" '
            f'xbr="{x2}" ybr="{y2}"/>\n'
            for label, (x1, y1, x2, y2) in TARGETS[name]
        )
        + "</image>\n"
        for name, (width, height) in SIZES.items()
    )


def cvat_file(body):
    labels = "".join(f"<label><name>{name}</name></label>" for name in CLASSES)
    size = "<original_size><width>64</width><height>48</height></original_size>"
    meta = f"<meta><task><labels>{labels}</labels>{size}</task></meta>"
    return f"<annotations>{meta}\n{body}</annotations>"


def write_each(folder, suffix, text_of):
    for name in SIZES:
        put((folder / name).with_suffix(suffix), text_of(name))
    return folder


def write_yolo(folder):
    put(write_each(folder, ".txt", yolo_lines) / "classes.txt", "\n".join(CLASSES))


# Each writes the labels of `exports.write_images` beside them.
WRITERS = {
    "coco": lambda folder: write(folder / "labels.json"),
    "cvat": lambda folder: put(folder / "annotations.xml", cvat_file(cvat_images())),
    "voc": lambda folder: write_each(folder, ".xml", voc_file),
    "labelme": lambda folder: write_each(folder, ".json", labelme_file),
    "yolo": write_yolo,
    "dota": lambda folder: write_each(folder, ".txt", dota_lines),
}


def write_set(folder, label_format):
    WRITERS[label_format](write_images(folder))
    return folder


def read_split(root, split="train", classes=None, **options):
    return with_classes(read_layout(root, oriented=False, **options).splits[split], classes)


def unused(root, **options):
    return "\n".join(map(str, read_layout(root, **options).notes))
