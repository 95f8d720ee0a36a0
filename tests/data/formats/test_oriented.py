"""Rotated shapes of every format give the same oriented box."""

import base64
import io
import itertools
import math

import numpy as np
import pytest
from data.exports import CLASSES, TARGETS, annotation, clean, targets, write, write_images
from data.writers import WRITERS, cvat_file, labelme_file, put, voc_file, voc_object, write_set
from PIL import Image
from pycocotools import mask as masks

from reppoints_plugin import geometry
from reppoints_plugin.data.labels import read_labels
from reppoints_plugin.data.layout import read_layout
from reppoints_plugin.errors import UserError

# The box (15, 15, 35, 25), rotated clockwise until its long sides go 16 right and 12 down.
CORNERS = [[20, 10], [36, 22], [30, 30], [14, 18]]
FLAT = np.ravel(CORNERS).tolist()
RADIANS = math.atan2(3, 4)
DEGREES = math.degrees(RADIANS)
# Points inside and on the sides do not change the least rectangle.
POLYGON = [[20, 10], [28, 16], [36, 22], [30, 30], [24, 20], [14, 18]]
# Ten pixels on a diagonal from (20, 10). Their corners lie in a rectangle at 45 degrees.
DIAGONAL = np.eye(10, dtype=np.uint8)
DIAGONAL_BOX = [[20.5, 9.5], [30.5, 19.5], [29.5, 20.5], [19.5, 10.5]]


def coco(root, **fields):
    write(root / "a.json", clean() | dict(annotations=[annotation(1, 1, **fields)]))


def cvat(root, shape):
    put(root / "annotations.xml", cvat_file(f'<image name="a.png"><{shape} label="cat"/></image>'))


def voc(root, item):
    put(root / "a.xml", voc_file("a.png", item))


def labelme(root, kind, points, **more):
    shape = dict(label="cat", shape_type=kind, points=points, **more)
    put(root / "a.json", labelme_file("a.png", [shape]))


def yolo(root, *polygons):
    lines = (" ".join(map(str, [0, *(np.divide(p, (64, 48))).flat])) for p in polygons)
    put(root / "a.txt", "\n".join(lines))


def dota(root, *polygons):
    put(root / "a.txt", "\n".join(" ".join(map(str, [*np.ravel(p), "cat"])) for p in polygons))


def rotation_tag(degrees):
    attribute = f"<name>rotation</name><value>{degrees}</value>"
    return f"<attributes><attribute>{attribute}</attribute></attributes>"


def coco_mask(root):
    mask = np.zeros((48, 64), np.uint8, order="F")
    mask[10:20, 20:30] = DIAGONAL
    code = dict(size=[48, 64], counts=masks.encode(mask)["counts"].decode())
    coco(root, bbox=[20, 10, 10, 10], segmentation=code)


def labelme_mask(root):
    Image.fromarray(DIAGONAL).save(png := io.BytesIO(), "PNG")
    labelme(root, "mask", [[20, 10], [29, 19]], mask=base64.b64encode(png.getvalue()).decode())


ROTATED = {
    "COCO rotation": lambda r: coco(r, bbox=[15, 15, 20, 10], attributes=dict(rotation=DEGREES)),
    "COCO corners": lambda r: coco(r, bbox=[14, 10, 22, 20], segmentation=[FLAT]),
    "CVAT box": lambda r: cvat(r, f'box xtl="15" ytl="15" xbr="35" ybr="25" rotation="{DEGREES}"'),
    "VOC from CVAT": lambda r: voc(r, voc_object("cat", (15, 15, 35, 25), rotation_tag(DEGREES))),
    "roLabelImg": lambda r: voc(
        r,
        "<object><name>cat</name><robndbox><cx>25</cx><cy>20</cy><w>20</w><h>10</h>"
        f"<angle>{RADIANS}</angle></robndbox></object>",
    ),
    "LabelMe": lambda r: labelme(r, "oriented_rectangle", CORNERS),
    "X-AnyLabeling": lambda r: labelme(r, "rotation", CORNERS, direction=RADIANS),
    "YOLO-OBB": lambda r: yolo(r, CORNERS),
    "DOTA": lambda r: dota(r, CORNERS),
}
OTHER_SHAPES = {
    "COCO": lambda r: coco(r, bbox=[14, 10, 22, 20], segmentation=[np.ravel(POLYGON).tolist()]),
    "CVAT": lambda r: cvat(r, f'polygon points="{";".join(f"{x},{y}" for x, y in POLYGON)}"'),
    "ellipse": lambda r: cvat(r, f'ellipse cx="25" cy="20" rx="10" ry="5" rotation="{DEGREES}"'),
    "LabelMe polygon": lambda r: labelme(r, "polygon", POLYGON),
    "YOLO polygon": lambda r: yolo(r, POLYGON),
}
MASKS = {
    "COCO": coco_mask,
    "CVAT": lambda r: cvat(
        r, f'mask rle="0{", 1, 10" * 9}, 1" left="20" top="10" width="10" height="10"'
    ),
    "LabelMe": labelme_mask,
}


def read(root, oriented=None):
    return read_layout(write_images(root), oriented=oriented).splits["train"]


@pytest.mark.parametrize("name", ROTATED | OTHER_SHAPES)
def test_shape_gives_its_least_rectangle(tmp_path, name):
    (ROTATED | OTHER_SHAPES)[name](tmp_path)
    data = read(tmp_path, oriented=True)
    np.testing.assert_allclose(data.objects.boxes, [FLAT], atol=1e-6)
    assert "by upright ones" not in str(data.notes)
    again = read_labels(*data.origins[0][:4], oriented=True)
    assert again.objects.boxes.tolist() == data.objects.boxes.tolist()


@pytest.mark.parametrize("name", MASKS)
def test_mask_gives_the_least_rectangle_of_its_pixels(tmp_path, name):
    MASKS[name](tmp_path)
    corners = read(tmp_path, oriented=True).objects.boxes.reshape(4, 2)
    assert sorted(corners.round(6).tolist()) == sorted(DIAGONAL_BOX)


@pytest.mark.parametrize("name", ROTATED | OTHER_SHAPES)
def test_only_dota_and_yolo_obb_are_oriented_by_default(tmp_path, name):
    (ROTATED | OTHER_SHAPES)[name](tmp_path)
    assert geometry.is_oriented(read(tmp_path).objects.boxes) == (name in ("DOTA", "YOLO-OBB"))


@pytest.mark.parametrize("name", ROTATED)
def test_upright_reading_gives_the_hull_and_advises_the_flag(tmp_path, name):
    ROTATED[name](tmp_path)
    data = read(tmp_path, oriented=False)
    assert data.objects.boxes.tolist() == [[14, 10, 36, 30]] and "--oriented" in str(data.notes)


@pytest.mark.parametrize("label_format", WRITERS)
def test_plain_box_gives_its_four_corners(tmp_path, label_format):
    data = read(write_set(tmp_path, label_format), oriented=True)
    assert data.classes == CLASSES
    assert targets(data) == {
        name: [(label, (x1, y1, x2, y1, x2, y2, x1, y2)) for label, (x1, y1, x2, y2) in own]
        for name, own in TARGETS.items()
    }


@pytest.mark.parametrize("write_lines", [dota, yolo])
@pytest.mark.parametrize("seed", range(3))
def test_corners_in_any_order_give_the_same_box(tmp_path, write_lines, seed):
    corners = CORNERS + np.random.default_rng(seed).uniform(-0.5, 0.5, (4, 2))
    write_lines(tmp_path, *itertools.permutations(corners))
    boxes = read(tmp_path).objects.boxes
    assert boxes.shape == (24, 8) and (boxes == boxes[0]).all()


@pytest.mark.parametrize("write_lines", [dota, yolo])
def test_box_is_dropped_if_it_is_empty_or_outside_but_is_never_clipped(tmp_path, write_lines):
    cut = np.add(CORNERS, [35, 0])
    line = [[1, 1], [3, 2], [5, 3], [9, 5]]
    # Its hull overlaps the image's corner, but the box does not.
    outside = [[-8, 4], [4, -8], [2, -10], [-10, 2]]
    write_lines(tmp_path, cut, line, outside)
    data = read(tmp_path, oriented=True)
    np.testing.assert_allclose(data.objects.boxes, [cut.ravel()], atol=1e-6)
    np.testing.assert_allclose(data.objects.areas, [200])
    assert [finding.what for finding in data.notes if "dropped" in finding.what] == [
        "boxes of zero size (dropped)",
        "boxes outside their image (dropped)",
    ]


def test_yolo_set_is_oriented_if_most_of_its_objects_are_rectangles(tmp_path):
    trapezoid = [[10, 10], [50, 10], [40, 30], [20, 30]]
    yolo(tmp_path, trapezoid, trapezoid, CORNERS)
    assert read(tmp_path).objects.boxes.shape == (3, 4)
    yolo(tmp_path, CORNERS, CORNERS, POLYGON)
    np.testing.assert_allclose(read(tmp_path).objects.boxes, [FLAT] * 3, atol=1e-6)


def test_every_split_has_the_boxes_of_the_training_split(tmp_path):
    for split, polygons in dict(train=[CORNERS], val=[POLYGON], test=[]).items():
        yolo(write_images(tmp_path / split), *polygons)
    splits = read_layout(tmp_path).splits
    assert [data.objects.boxes.shape for data in splits.values()] == [(1, 8), (1, 8), (0, 8)]


@pytest.mark.parametrize(
    ("write_shape", "cause"),
    [
        (lambda r: coco(r, bbox=[1, 2, 9, 9], segmentation=[[1, 2, 3]]), "has 'segmentation'"),
        (lambda r: cvat(r, 'mask rle="0, 7" left="1" top="1" width="4" height="4"'), "are damaged"),
        (lambda r: labelme(r, "mask", [[1, 2], [9, 9]], mask="AAAA"), "'mask' of .* is damaged"),
    ],
)
def test_damaged_mask_is_refused_only_when_it_is_needed(tmp_path, write_shape, cause):
    write_shape(tmp_path)
    assert len(read(tmp_path).objects.boxes) == 1
    with pytest.raises(UserError, match=cause):
        read(tmp_path, oriented=True)


def test_empty_polygon_leaves_the_box(tmp_path):
    coco(tmp_path, bbox=[1, 2, 8, 5], segmentation=[[]])
    assert read(tmp_path, oriented=True).objects.boxes.tolist() == [[1, 2, 9, 2, 9, 7, 1, 7]]
