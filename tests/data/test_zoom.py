import numpy as np
import pytest
from mmdet.datasets.transforms import Resize
from mmdet.structures.bbox import HorizontalBoxes

from reppoints_plugin.data.zoom import RandomZoom


def scene(width, height, boxes):
    """A black image, in which the nth box is filled in the nth channel."""
    image = np.zeros((height, width, 3), np.uint8)
    for number, (x1, y1, x2, y2) in enumerate(boxes):
        image[y1:y2, x1:x2, number % 3] = 255
    return dict(
        img=image,
        gt_bboxes=HorizontalBoxes(np.array(boxes, np.float32).reshape(-1, 4)),
        gt_bboxes_labels=np.arange(len(boxes)),
        gt_ignore_flags=np.zeros(len(boxes), bool),
    )


@pytest.mark.parametrize("seed", range(40))
def test_boxes_stay_on_their_objects_in_an_image_of_the_size_that_resize_gives(seed):
    np.random.seed(seed)
    width, height = np.random.randint(150, 400, 2)
    boxes = [[0, 0, 50, 40], [width - 60, height - 50, width, height], [70, 60, 85, 95]]
    found = RandomZoom((320, 256), (0.5, 2))(scene(width, height, boxes))
    resized = Resize(scale=(320, 256), keep_ratio=True)(scene(width, height, boxes))
    assert found["img"].shape == resized["img"].shape == (*found["img_shape"], 3)

    kept = dict(zip(found["gt_bboxes_labels"], found["gt_bboxes"].numpy(), strict=True))
    for number in range(3):
        filled = found["img"][..., number] > 127
        rows, columns = (np.flatnonzero(filled.sum(axis) > 4) for axis in (1, 0))
        if len(rows) > 4 and len(columns) > 4:
            seen = [columns[0], rows[0], columns[-1] + 1, rows[-1] + 1]
            np.testing.assert_allclose(kept[number], seen, atol=1.5)
        elif number in kept:
            assert (kept[number][2:] - kept[number][:2]).min() < 8


def test_an_object_that_is_mostly_cut_off_is_ignored_and_one_outside_is_dropped(monkeypatch):
    monkeypatch.setattr(np.random, "rand", np.zeros)  # the top left quarter is kept
    before = scene(100, 100, [[0, 0, 20, 20], [40, 0, 60, 20], [48, 30, 68, 50], [70, 70, 90, 90]])
    before["gt_ignore_flags"][0] = True
    found = RandomZoom((100, 100), (2, 2))(before)
    assert found["gt_bboxes"].tensor.tolist() == [
        [0, 0, 40, 40],
        [80, 0, 100, 40],
        [96, 60, 100, 100],
    ]
    assert found["gt_ignore_flags"].tolist() == [True, False, True]


def test_an_image_with_no_objects_stays_one():
    assert len(RandomZoom((64, 64), (0.5, 2))(scene(90, 30, []))["gt_bboxes"]) == 0
