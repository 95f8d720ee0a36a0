from pathlib import Path

import numpy as np
import pytest
from data.exports import changed, each, write

from reppoints_plugin.data.cleaning import clean_boxes
from reppoints_plugin.data.formats.coco import refuse_corners
from reppoints_plugin.data.reading import read_annotations
from reppoints_plugin.errors import UserError


@pytest.mark.parametrize(
    ("convert", "cause"),
    [
        (lambda b: [b[0], b[1], b[0] + b[2], b[1] + b[3]], "corners"),
        (lambda b: [value / 64 for value in b], "0-1 fractions"),
    ],
)
def test_boxes_in_another_convention_are_refused(tmp_path, convert, cause):
    coco = changed(each("annotations", bbox=convert, area=...))
    with pytest.raises(UserError, match=f"look like {cause}"):
        read_annotations(write(tmp_path / "a.json", coco))


def test_corners_that_stay_inside_the_image_are_told_by_their_area():
    with pytest.raises(UserError, match="corners"):
        refuse_corners(
            Path("f"), np.array([[5.0, 10, 25, 40]]), np.array([600]), np.array([[640, 480]])
        )


@pytest.mark.parametrize(
    "boxes",
    [
        [[10, 10, 80, 60]] * 20,  # large and central: they fit as corners too
        [[0, 0, 100, 80]] * 3,
        [[10, 10, 99, 60]],  # one box that runs over the edge
        [[10, 10, 91, 71]] * 20,  # all a pixel over
        [[0, 0, 1, 1], [50, 50, 1, 1]],
    ],
)
def test_honest_boxes_raise_no_alarm(boxes):
    boxes = np.array(boxes, dtype=float)
    areas, limits = boxes[:, 2] * boxes[:, 3], np.tile([100, 80], (len(boxes), 1))
    assert refuse_corners(Path("f"), boxes, areas, limits) is None


def test_each_axis_is_clipped_to_its_own_limit_and_rounding_is_not_counted():
    clean = clean_boxes(
        np.array([[-5, 70, 195, 90], [90, 0, 100.01, 5]]), np.array([[100, 80]] * 2)
    )
    assert clean.corners.tolist() == [[0, 70, 100, 80], [90, 0, 100, 5]]
    assert clean.clipped.tolist() == [True, False]
