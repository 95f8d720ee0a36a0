import numpy as np
import pytest
from mmdet.datasets.transforms import PackDetInputs
from mmdet.structures.bbox import HorizontalBoxes

from reppoints_plugin.data.mosaic import mosaic


def sample(width, height, boxes, first_label=0, crowds=()):
    """A black image, in which each box is filled with its label plus one."""
    image = np.zeros((height, width, 3), np.uint8)
    labels = first_label + np.arange(len(boxes))
    for label, (x1, y1, x2, y2) in zip(labels, boxes, strict=True):
        image[y1:y2, x1:x2] = label + 1
    results = dict(
        img=image,
        img_shape=(height, width),
        gt_bboxes=HorizontalBoxes(np.array(boxes, np.float32).reshape(-1, 4)),
        gt_bboxes_labels=labels,
        gt_ignore_flags=np.isin(np.arange(len(boxes)), crowds),
    )
    return PackDetInputs(meta_keys=("img_shape",))(results)


@pytest.mark.parametrize("seed", range(40))
def test_each_box_bounds_what_is_left_of_its_object_which_is_learned_if_that_is_a_quarter(seed):
    np.random.seed(seed)
    sizes = np.random.randint(60, 200, (4, 2)).tolist()
    samples = [
        sample(w, h, [[0, 0, 20, 20], [w - 20, h - 20, w, h], [20, 20, 40, 40]], 3 * n, crowds=[1])
        for n, (w, h) in enumerate(sizes)
    ]
    found = mosaic(samples)
    assert found["inputs"].shape == (3, *found["data_samples"].img_shape) == (3, *sizes[0][::-1])

    expected = dict(gt_instances={}, ignored_instances={})
    for label in range(12):
        rows, columns = np.nonzero(found["inputs"][0].numpy() == label + 1)
        if len(rows):
            group = "gt_instances" if len(rows) >= 100 and label % 3 != 1 else "ignored_instances"
            expected[group][label] = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    for name, boxes in expected.items():
        group = found["data_samples"].get(name)
        assert dict(zip(group.labels.tolist(), group.bboxes.tensor.tolist(), strict=True)) == boxes


def test_all_four_samples_are_shown_and_none_is_changed():
    samples = [sample(80, 60, [[0, 0, 80, 60]], first_label=n) for n in range(4)]
    corners = mosaic(samples)["inputs"][0, ::59, ::79]
    assert corners.tolist() == [[1, 2], [3, 4]]
    for number, each in enumerate(samples):
        assert each["inputs"].unique().tolist() == [number + 1]
        assert each["data_samples"].gt_instances.bboxes.tensor.tolist() == [[0, 0, 80, 60]]


def test_images_with_no_objects_give_one():
    found = mosaic([sample(80, 60, []) for _ in range(4)])["data_samples"]
    assert found.gt_instances.bboxes.shape == found.ignored_instances.bboxes.shape == (0, 4)
