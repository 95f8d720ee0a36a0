import pytest
from data.exports import CLASSES, TARGETS, targets, write_images
from data.writers import cvat_file, cvat_images, put, read_split

from reppoints_plugin.data.layout import read_layout


def read(root, body):
    return read_split(put(root / "annotations.xml", cvat_file(body)))


def test_project_gives_its_subsets(tmp_path):
    subsets = dict(train="Train", val="Validation")
    body = "".join(cvat_images(f'subset="{subset}"') for subset in subsets.values())
    put(tmp_path / "annotations.xml", cvat_file(body))
    folders = {name: write_images(tmp_path / "images" / s) for name, s in subsets.items()}
    found = {
        n: (s.origins[0].image_dir, targets(s)) for n, s in read_layout(tmp_path).splits.items()
    }
    assert found == {name: (folder, TARGETS) for name, folder in folders.items()}


@pytest.mark.parametrize(
    "shape",
    [
        'box xtl="10" ytl="20" xbr="40" ybr="30" rotation="270.00"',
        'ellipse cx="25" cy="25" rx="15" ry="5" rotation="90"',
        'polygon points="20,10;30,22.5;25,40"',
        'mask rle="0, 300" left="20" top="10" width="10" height="30"',
    ],
)
def test_shapes_become_their_upright_hulls(tmp_path, shape):
    data = read(tmp_path, f'<image name="a.png"><{shape} label="dog"/><tag label="cat"/></image>')
    assert (data.classes, targets(data)) == (CLASSES, {"a.png": [(1, (20, 10, 30, 40))]})
    assert any("no box (not used): 1" in str(finding) for finding in data.notes)


def test_rotated_ellipse_has_a_smaller_hull_than_its_rotated_box(tmp_path):
    shape = 'ellipse cx="25" cy="20" rx="7" ry="1" rotation="45"'
    data = read(tmp_path, f'<image name="a.png"><{shape} label="cat"/></image>')
    # It reaches sqrt((7 * 7 + 1 * 1) / 2) = 5 pixels along each axis.
    assert targets(data) == {"a.png": [(0, (20, 15, 30, 25))]} and "by upright ones" in str(
        data.notes
    )


def test_track_gives_a_box_in_each_frame_until_it_leaves(tmp_path):
    boxes = (
        f'<box frame="{n}" outside="{n // 5}" xtl="{n}" ytl="1" xbr="9" ybr="8"/>'
        for n in (3, 4, 5)
    )
    data = read(tmp_path, f'<track label="cat">{"".join(boxes)}<track label="joint"/></track>')
    assert targets(data) == {f"frame_00000{n}.PNG": [(0, (n, 1, 9, 8))] for n in (3, 4)}
    assert data.images[0].size == (64, 48)
