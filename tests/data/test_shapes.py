import numpy as np
import pytest
from data.pictures import divided
from PIL import Image

from reppoints_plugin import geometry
from reppoints_plugin.data.check import check_data
from reppoints_plugin.data.shapes import write_pairs, write_shapes
from reppoints_plugin.errors import UserError


def generate(write, root, **options):
    write(root, train=12, val=2, test=2, **options)
    report = check_data(divided(root))
    assert len(report.summary().splitlines()) == 2, report.summary()
    return report.splits["train"]


@pytest.mark.parametrize("size", [96, 160])
def test_boxes_fit_the_painted_shapes(tmp_path, size):
    _, data, _ = generate(write_shapes, tmp_path, size=size)
    assert data.class_counts().all()
    for place, path in enumerate(data.paths):
        with Image.open(path) as image:
            assert min(image.size) < max(image.size) == size
            painted = np.asarray(image.convert("HSV"))[..., 1] > 70
        boxes = data.objects_in(place).boxes
        assert 1 <= len(boxes) <= 4
        for box in boxes:
            left, top, right, bottom = box.round().astype(int) + np.array([-1, -1, 1, 1])
            ys, xs = painted[top:bottom, left:right].nonzero()
            seen = left + xs.min(), top + ys.min(), left + xs.max() + 1, top + ys.max() + 1
            np.testing.assert_allclose(seen, box, atol=1.5)
            painted[top:bottom, left:right] = False
        assert not painted.any()


def test_pairs_share_a_centre_and_overlap_by_less_than_half(tmp_path):
    data = generate(write_pairs, tmp_path).data
    for place in range(len(data.images)):
        boxes = data.objects_in(place).boxes
        centres, sides = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
        for centre in centres:
            first, second = sides[np.abs(centres - centre).max(axis=1) < 1e-6]
            shared = np.minimum(first, second).prod()
            assert shared / (first.prod() + second.prod() - shared) < 0.5


def test_seed_decides_the_files(tmp_path):
    def content(folder, seed):
        write_shapes(tmp_path / folder, seed, train=2, val=1, test=0)
        return [file.read_bytes() for file in sorted((tmp_path / folder).rglob("*.*"))]

    assert content("a", 1) == content("b", 1) != content("c", 2)


def files_in(root):
    return {path.relative_to(root): path.read_bytes() for path in root.rglob("[!.]*.*")}


@pytest.mark.parametrize(
    "with_ledger, again",
    [
        (False, {}),
        *((True, a) for a in ({}, dict(seed=1), dict(size=96), dict(train=1), dict(train=3))),
    ],
)
def test_set_can_be_written_again(tmp_path, with_ledger, again):
    first = dict(train=2, val=1, test=0)
    write_shapes(tmp_path / "used", **first)
    if not with_ledger:  # as after a copy without hidden files
        (tmp_path / "used/annotations/.reppoints-demo").unlink()
    for folder in ("used", "new"):
        write_shapes(tmp_path / folder, **first | again)
    assert files_in(tmp_path / "used") == files_in(tmp_path / "new")
    assert {path.suffix for path in (tmp_path / "used/images").iterdir()} == {".png"}


@pytest.mark.parametrize("with_ledger", [True, False])
@pytest.mark.parametrize("name", ["images/train_0001.png", "annotations/train.json"])
def test_file_that_the_user_changed_is_kept(tmp_path, with_ledger, name):
    write_shapes(tmp_path, train=2, val=0, test=0)
    if not with_ledger:
        (tmp_path / "annotations/.reppoints-demo").unlink()
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes() + b" ")
    before = files_in(tmp_path)
    with pytest.raises(UserError, match="another file is already there"):
        write_shapes(tmp_path, seed=1, train=2, val=0, test=0)
    assert files_in(tmp_path) == before


def test_oriented_boxes_fit_the_painted_shapes_and_replace_an_earlier_set(tmp_path):
    write_shapes(tmp_path, seed=1, train=14, val=1, test=1, oriented=True)
    write_shapes(tmp_path, train=12, val=2, test=0, oriented=True)
    assert len(files_in(tmp_path)) == 2 * 14
    names, tilted = set(), 0
    for labels in (tmp_path / "train/labelTxt").glob("*.txt"):
        with Image.open(tmp_path / "train/images" / f"{labels.stem}.png") as image:
            pixels = np.argwhere(np.asarray(image.convert("HSV"))[..., 1] > 70)[:, ::-1] + 0.5
        covered = np.zeros(len(pixels), bool)
        for *corners, name, _ in map(str.split, labels.read_text().splitlines()):
            box = np.array(corners, float)
            sides = geometry.sides(box)
            offsets = (geometry.to_box_frame(pixels, box) - 0.5) * sides
            own = (np.abs(offsets) < sides / 2 + 1).all(axis=1)
            np.testing.assert_allclose(np.ptp(offsets[own], axis=0), sides, atol=2)
            covered |= own
            names.add(name)
            tilted += geometry.areas(geometry.hulls(box)) > 1.5 * geometry.areas(box)
        assert covered.all()
    assert names == {"ellipse", "rectangle", "arrow"} and tilted > 10
