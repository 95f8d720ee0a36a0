import numpy as np
import pytest
from data.exports import TARGETS, changed, clean, each, targets, write
from pycocotools import mask as masks

from reppoints_plugin.data.labels import read_labels
from reppoints_plugin.errors import UserError


def read(root, coco):
    return read_labels(write(root / "a.json", coco))


@pytest.mark.parametrize(
    ("degrees", "box"), [(90, [42, 13, 54, 83]), (45, [19.01, 19.01, 76.99, 76.99])]
)
def test_box_that_cvat_rotates_becomes_its_upright_hull(tmp_path, degrees, box):
    coco = changed(each("images", width=96, height=96))
    coco["annotations"][-1].update(bbox=[13, 42, 70, 12], attributes=dict(rotation=degrees))
    data = read(tmp_path, coco)
    assert data.objects_in(2).boxes.round(2).tolist() == [box]
    assert list(map(str, data.notes)) == [
        "rotated boxes replaced by upright ones (train with --oriented to keep the angles): "
        "1 (c.png)"
    ]


@pytest.mark.parametrize(
    ("category_id", "classes"), [(..., ("object",)), (lambda i: i, ("1", "2", "3"))]
)
def test_file_with_no_categories_is_read_with_a_note(tmp_path, category_id, classes):
    data = read(
        tmp_path, changed(each("annotations", category_id=category_id)) | {"categories": []}
    )
    assert (data.classes, data.class_counts().sum()) == (classes, 5)
    assert "no categories" in str(data.notes[0])


@pytest.mark.parametrize("compressed", [False, True])
def test_mask_with_no_box_gives_its_box(tmp_path, compressed):
    # Runs go down the columns: c.png's cat is 20 columns of 10 pixels, from (30, 5).
    code = dict(size=[48, 64], counts=[30 * 48 + 5, *[10, 38] * 19, 10, 33 + 14 * 48])
    if compressed:
        code["counts"] = masks.frPyObjects(code, 48, 64)["counts"].decode()
    coco = clean()
    coco["annotations"][-1].update(bbox=None, segmentation=code)
    data = read(tmp_path, coco)
    assert targets(data) == TARGETS and "computed from their masks: 1" in str(data.notes[0])


@pytest.mark.parametrize("code", [dict(size=[0, 9], counts=[1, 2]), dict(size=[9, 9], counts="1o")])
def test_broken_mask_with_no_box_is_refused(tmp_path, code):
    with pytest.raises(UserError, match="has no 'bbox'"):
        read(tmp_path, changed(each("annotations", bbox=..., segmentation=code)))


@pytest.mark.parametrize(("more", "crowds"), [({}, 1), (dict(attributes=dict(occluded=False)), 0)])
def test_painted_crowd_is_an_object_if_it_comes_from_cvat(tmp_path, more, crowds):
    coco = clean()
    coco["annotations"][0].update(iscrowd=1, segmentation=dict(counts=[1], size=[48, 64]), **more)
    assert np.count_nonzero(read(tmp_path, coco).objects.crowd) == crowds
