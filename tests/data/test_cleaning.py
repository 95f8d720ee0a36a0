from pathlib import Path

import numpy as np
import pytest
from data.exports import changed, each, write, write_images

from reppoints_plugin.data.annotations import ImageEntry, Objects
from reppoints_plugin.data.cleaning import repair_boxes
from reppoints_plugin.data.formats.coco import refuse_other_forms
from reppoints_plugin.data.labels import read_labels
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
        read_labels(write(tmp_path / "a.json", coco))


def test_corners_that_stay_inside_the_image_are_told_by_their_area():
    with pytest.raises(UserError, match="corners"):
        refuse_other_forms(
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
    assert refuse_other_forms(Path("f"), boxes, areas, limits) is None


def test_each_axis_is_clipped_to_its_own_limit_and_rounding_is_not_counted():
    boxes, zeros = np.array([[-5, 70, 195, 90], [90, 0, 100.01, 5]]), np.zeros(2, int)
    objects = Objects(zeros, zeros, boxes, zeros, zeros > 0)
    objects, notes = repair_boxes(objects, [ImageEntry(1, "a.png", (100, 80))])
    assert objects.boxes.tolist() == [[0, 70, 100, 80], [90, 0, 100, 5]]
    assert list(map(str, notes)) == ["boxes clipped to their image: 1 (a.png)"]


@pytest.mark.parametrize("seed", range(5))
def test_centres_and_percentages_are_told_from_honest_boxes(seed):
    corners = np.sort(np.random.default_rng(seed).uniform(0, 1, (60, 2, 2)), axis=1) * (640, 480)
    start, size = corners[:, 0], corners[:, 1] - corners[:, 0]
    honest, rest = np.hstack([start, size]), (np.zeros(60), np.tile([640, 480], (60, 1)))
    assert refuse_other_forms(Path("f"), honest, *rest) is None
    with pytest.raises(UserError, match="centres"):
        refuse_other_forms(Path("f"), np.hstack([start + size / 2, size]), *rest)
    with pytest.raises(UserError, match="percentages"):
        refuse_other_forms(Path("f"), honest / (6.4, 4.8, 6.4, 4.8), *rest)


def test_boxes_are_clipped_to_an_image_whose_size_is_not_stated(tmp_path):
    coco = changed(each("images", width=..., height=...))
    coco["annotations"][0]["bbox"] = [40, 30, 99, 99]
    data = read_labels(write(write_images(tmp_path) / "a.json", coco), image_dir=tmp_path)
    assert data.objects.boxes.max() <= 64 and "clipped to their image: 1" in str(data.notes[-1])
