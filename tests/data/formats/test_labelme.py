import base64
import json
from pathlib import Path

import pytest
from data.exports import CLASSES, SIZES, TARGETS, targets, write_images
from data.writers import labelme_file, put, read_split, write_set


def shape(kind, *points, **more):
    return dict(label="cat", shape_type=kind, points=points) | more


@pytest.mark.parametrize(
    ("shapes", "boxes", "finding"),
    [
        ([shape("circle", [20, 10], [23, 14])], [(15, 5, 25, 15)], None),
        ([shape(None, [4, 6], [24, 10], [9, 36])], [(4, 6, 24, 36)], None),
        ([shape("rotation", [5, 1], [9, 4], [6, 8], [2, 5])], [(2, 1, 9, 8)], "by upright ones"),
        (
            [
                shape("rectangle", [n, 2], [n + 3, 9], group_id=7 if n < 30 else None)
                for n in (1, 20, 40)
            ],
            [(1, 2, 23, 9), (40, 2, 43, 9)],
            "merged with another",
        ),
        ([shape("point", [3, 4]), shape("point", [8, 9])], [], "'point' shapes, which give no box"),
        ([shape("rectangle", [1, 2], [8, 9], label="__ignore__")], [], "__ignore__ (not used)"),
    ],
)
def test_shapes_become_boxes_or_are_counted(tmp_path, shapes, boxes, finding):
    put(write_set(tmp_path, "labelme") / "a.json", labelme_file("a.png", shapes))
    data = read_split(tmp_path, classes=CLASSES)
    assert targets(data)["a.png"] == [(0, box) for box in boxes]
    assert finding in str(data.notes[0]) if finding else not data.notes


def test_images_that_only_the_label_files_carry_are_read(tmp_path):
    photos = write_images(tmp_path / "photos")
    for name in SIZES:
        content = json.loads(labelme_file(name))
        content["imageData"] = base64.b64encode((photos / name).read_bytes()).decode()
        put((tmp_path / "set" / name).with_suffix(".json"), json.dumps(content))
    data = read_split(tmp_path / "set")
    assert targets(data) == TARGETS and not list(tmp_path.glob("set/*.png"))
    assert [Path(p).read_bytes() for p in data.paths] == [(photos / n).read_bytes() for n in SIZES]
