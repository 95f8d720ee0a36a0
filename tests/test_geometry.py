from itertools import permutations

import numpy as np
import pytest
import shapely
import torch
from torchvision.ops import box_iou

from reppoints_plugin import geometry

# Sides of 10 and 5, along (4, 3) / 5.
TILTED = np.array([3.0, 0, 11, 6, 8, 10, 0, 4])


def random_boxes(rng, count):
    """The same boxes as (x, y, width, height, degrees), and as corners (N, 8)."""
    boxes = rng.uniform([0, 0, 2, 2, -180], [40, 30, 60, 20, 180], (count, 5))
    boxes[::5, 4] = rng.choice([0, 45, 90], len(boxes[::5]))
    unit = np.array([-1 - 1j, 1 - 1j, 1 + 1j, -1 + 1j]) / 2
    x, y, width, height, degrees = boxes.T[..., None]
    # torchvision's angles go anticlockwise on the screen.
    turn = np.exp(-1j * np.radians(degrees))
    corners = x + 1j * y + (unit.real * width + 1j * unit.imag * height) * turn
    return boxes, np.stack([corners.real, corners.imag], axis=-1).reshape(-1, 8)


def polygons(boxes):
    return shapely.polygons(geometry.to_corners(boxes))


def test_measures_of_a_tilted_box():
    assert geometry.hulls(TILTED).tolist() == [0, 0, 11, 10]
    assert geometry.sides(TILTED).tolist() == [10, 5]
    assert geometry.areas(TILTED) == 50
    points = np.array([[5.5, 5], [3, 0], [1, 1], [10, 9]])
    assert geometry.contains(TILTED, points).tolist() == [True, True, False, False]


def test_an_upright_box_measures_the_same_in_both_forms():
    upright = np.array([[1.0, 2, 11, 6]])
    oriented = geometry.enclose(geometry.to_corners(upright), oriented=True)
    assert oriented.tolist() == [[1, 2, 11, 2, 11, 6, 1, 6]]
    for boxes in (upright, oriented):
        assert geometry.hulls(boxes).tolist() == upright.tolist()
        assert geometry.sides(boxes).tolist() == [[10, 4]]
        assert geometry.areas(boxes).tolist() == [40]
        assert geometry.share_inside(boxes, np.array([0, 0, 6, 3])) == pytest.approx([5 / 40])
        assert geometry.paired_iou(boxes, np.array([6, 2, 16, 6])) == pytest.approx([1 / 3])


@pytest.mark.parametrize(
    "points",
    [
        TILTED,
        [0, 5, 5, 0, 10, 5, 5, 10],  # at 45 degrees
        [0, 3, 8, 0, 16, 3, 8, 6],  # a rhombus has two least rectangles
        [0, 0, 30, 4, 29, 12, 1, 7],
    ],
)
def test_corners_in_any_order_give_the_same_box(points):
    orders = np.reshape(points, (4, 2))[list(permutations(range(4)))]
    assert len(np.unique(geometry.enclose(orders, oriented=True), axis=0)) == 1
    assert len(np.unique([geometry.least_rectangle(each) for each in orders], axis=0)) == 1


def test_corners_go_clockwise_and_the_first_side_points_right():
    backwards = geometry.to_corners(TILTED)[::-1]
    assert geometry.enclose(backwards, oriented=True) == pytest.approx(TILTED)
    assert geometry.least_rectangle(backwards) == pytest.approx(TILTED)


@pytest.mark.parametrize("count", [3, 4, 9, 30])
def test_the_least_rectangle_is_as_small_as_shapelys(count):
    points = np.random.default_rng(count).normal(500, [40, 9], (20, count, 2))
    least = shapely.area(shapely.oriented_envelope(shapely.multipoints(points)))
    one_by_one = np.array([geometry.least_rectangle(each) for each in points])
    for boxes in (geometry.enclose(points, oriented=True), one_by_one):
        assert geometry.areas(boxes) == pytest.approx(least)
        assert np.abs(geometry.to_box_frame(points, boxes) - 0.5).max() < 0.5 + 1e-9


@pytest.mark.parametrize("points", [[[3, 4]], [[3, 4]] * 4, [[1, 2], [4, 9], [7, 16], [10, 23]]])
def test_points_on_a_line_give_an_empty_box(points):
    points = np.array(points, float)
    for box in (geometry.enclose(points, oriented=True), geometry.least_rectangle(points)):
        assert geometry.areas(box) == geometry.sides(box).min() == 0
        assert geometry.paired_iou(box, box) == 0
        assert geometry.paired_iou(box, TILTED) == pytest.approx(0)
        assert not geometry.contains(box, np.array([50.0, 50]))


@pytest.mark.parametrize("seed", range(3))
def test_iou_agrees_with_shapely(seed):
    _, boxes = random_boxes(np.random.default_rng(seed), 60)
    boxes[1::2] = geometry.to_corners(boxes[1::2])[:, ::-1].reshape(-1, 8)
    first, second = polygons(boxes)[:, None], polygons(boxes)
    shared = shapely.area(shapely.intersection(first, second))
    expected = shared / (shapely.area(first) + shapely.area(second) - shared)
    assert 0.3 < (expected > 0).mean() < 0.9
    np.testing.assert_allclose(geometry.paired_iou(boxes[:, None], boxes), expected, atol=1e-9)

    inside = shapely.area(shapely.intersection(second, shapely.box(5, 0, 30, 20)))
    shares = geometry.share_inside(boxes, np.array([5, 0, 30, 20]))
    np.testing.assert_allclose(shares, inside / shapely.area(second), atol=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_iou_agrees_with_torchvision(seed):
    rng = np.random.default_rng(seed)
    (first, first_corners), (second, second_corners) = random_boxes(rng, 40), random_boxes(rng, 50)
    expected = box_iou(torch.tensor(first), torch.tensor(second), fmt="cxcywhr")
    ious = geometry.paired_iou(first_corners[:, None], second_corners)
    np.testing.assert_allclose(ious, expected, atol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_a_clipped_box_is_the_least_one_along_its_sides_round_its_visible_part(seed):
    _, boxes = random_boxes(np.random.default_rng(seed), 200)
    window = np.array([12, 8, 24, 15])
    parts = shapely.intersection(polygons(boxes), shapely.box(*window))
    assert 20 < shapely.is_empty(parts).sum() < 180
    for box, clipped, part in zip(boxes, geometry.clip(boxes, window), parts, strict=True):
        if part.is_empty:
            assert geometry.areas(clipped) < 1e-3
            continue
        relative = geometry.to_box_frame(shapely.get_coordinates(part), box)
        bounds = geometry.to_corners(geometry.enclose(relative, oriented=False))
        assert clipped == pytest.approx(geometry.from_box_frame(bounds, box).ravel(), abs=0.02)


@pytest.mark.parametrize("columns", [4, 8])
def test_no_boxes(columns):
    boxes = np.empty((0, columns), np.float32)
    again = geometry.enclose(geometry.to_corners(boxes), geometry.is_oriented(boxes))
    assert (again.shape, again.dtype) == (boxes.shape, np.float32)
    assert geometry.hulls(boxes).shape == (0, 4)
    assert geometry.sides(boxes).shape == (0, 2)
    assert geometry.clip(boxes, np.array([0, 0, 5, 5])).shape == boxes.shape
    assert geometry.paired_iou(boxes[:, None], TILTED[None]).shape == (0, 1)
