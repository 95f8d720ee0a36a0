import tracemalloc

import numpy as np
import pytest
from evaluation.generated import rotated

from reppoints_plugin import Detector, geometry
from reppoints_plugin.data.tiles import tile_windows
from reppoints_plugin.inference.backend import Limits
from reppoints_plugin.inference.merge import join_tiles, vote
from reppoints_plugin.settings import Settings

TILE = 100
WINDOWS = tile_windows(180, 100, TILE)  # x from 0 to 100, and from 80 to 180


def found(*rows):
    """Detections from rows of (score, label, x1, y1, x2, y2). The points are the two corners."""
    rows = np.array(rows, np.float32).reshape(-1, 6)
    points = rows[:, 2:].reshape(-1, 2, 2)
    return dict(
        boxes=rows[:, 2:],
        scores=rows[:, 0],
        labels=rows[:, 1].astype(int),
        points=points,
        initial_points=points + 1,
        cells=points[:, 0] + 2,
    )


def joined(left=(), right=(), whole=()):
    result = join_tiles(found(*whole), [found(*left), found(*right)], WINDOWS)
    np.testing.assert_allclose(result["points"].reshape(-1, 4), result["boxes"], atol=1e-4)
    return np.column_stack([result["scores"], result["labels"], result["boxes"]]).round(4).tolist()


def test_every_position_is_mapped_back_from_its_tile():
    result = join_tiles(found(), [found(), found([0.5, 1, 30, 40, 50, 70])], WINDOWS)
    expected = found([0.5, 1, 110, 40, 130, 70])
    assert result.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_array_equal(result[name], values, strict=True)


def test_an_object_in_the_overlap_is_found_once_but_another_class_there_stays():
    left, right = [[0.7, 0, 84, 10, 96, 22]], [[0.9, 0, 5, 10, 16, 22], [0.6, 1, 5, 10, 16, 22]]
    assert joined(left, right) == [[0.9, 0, 85, 10, 96, 22], [0.6, 1, 85, 10, 96, 22]]


def test_a_sliver_goes_whatever_its_score_and_class():
    assert joined([[0.9, 2, 94, 10, 100, 30]], [[0.6, 0, 14, 10, 34, 30]]) == [
        [0.6, 0, 94, 10, 114, 30]
    ]


def test_the_pieces_of_an_object_that_every_tile_cuts_are_joined():
    left, right = [[0.8, 0, 50, 10, 100, 30]], [[0.6, 0, 0, 11, 70, 32]]
    assert joined(left, right) == [[0.8, 0, 50, 10, 150, 32]]
    # A view of all of it gives the box, unless it is faint.
    assert joined(left, right, [[0.5, 0, 48, 9, 152, 31]]) == [[0.8, 0, 48, 9, 152, 31]]
    assert joined(left, right, [[0.1, 0, 48, 9, 152, 31]]) == [[0.8, 0, 50, 10, 150, 32]]


def test_objects_that_overlap_at_a_seam_stay_two():
    left = [[0.9, 0, 60, 10, 97, 30], [0.5, 0, 83, 10, 100, 30]]
    right = [[0.5, 0, 0, 10, 17, 30], [0.8, 0, 3, 10, 40, 30]]
    assert joined(left, right) == [[0.9, 0, 60, 10, 97, 30], [0.8, 0, 83, 10, 120, 30]]


@pytest.mark.parametrize("label", [0, 1])
def test_a_piece_within_a_whole_object_is_dropped_whatever_its_class(label):
    whole, tip = [[0.9, 0, 40, 10, 170, 90]], [0.96, label, 60, 12, 100, 30]
    assert joined([tip], whole=whole) == whole
    # Two tiles' pieces of the tip, which together still end at an edge.
    assert joined([tip], [[0.9, label, 0, 12, 19, 30]], whole) == whole


def test_a_piece_stays_beside_an_object_and_within_a_faint_one():
    piece = [0.9, 1, 60, 12, 100, 30]
    for other in ([0.8, 0, 75, 10, 170, 90], [0.3, 0, 40, 10, 170, 90]):
        assert joined([piece], whole=[other]) == [piece, other]


def test_objects_on_a_larger_one_stay_whether_one_tile_sees_them_whole_or_two_share_them():
    bus, rider = [0.9, 0, 10, 5, 170, 95], [0.8, 1, 20, 60, 50, 90]
    left, right = [rider, [0.7, 1, 60, 10, 100, 30]], [[0.7, 1, 0, 10, 50, 30]]
    assert joined(left, right, [bus]) == [bus, rider, [0.7, 1, 60, 10, 130, 30]]


def test_the_whole_image_adds_only_objects_larger_than_the_overlap():
    whole = [[0.9, 0, 10, 10, 25, 25], [0.8, 0, 100, 10, 170, 90]]
    assert joined(whole=whole) == [[0.8, 0, 100, 10, 170, 90]]


class Planted:
    """A backend that finds rectangles by their colour, as far as it sees them, and a little off."""

    model = device = config = None
    settings, limits = Settings(classes=("thing",)), Limits(0.05, None, None, None)
    traces, batch_size = True, 4

    def __init__(self, noise=0.0):
        self.noise, self.rng, self.batches = noise, np.random.default_rng(0), []

    def prepare(self, image):
        return image[..., 0].copy() if max(image.shape) <= TILE else None

    def detect(self, inputs, limits):
        self.batches.append(len(inputs))
        return [found() if view is None else self._rectangles(view) for view in inputs]

    def _rectangles(self, view):
        rows = []
        for colour in np.unique(view[view > 0]):
            y, x = np.nonzero(view == colour)
            box = np.array([x.min(), y.min(), x.max() + 1, y.max() + 1], float)
            box += self.noise * self.rng.uniform(-1, 1, 4)
            rows.append([self.rng.uniform(0.6, 1), 0, *box.clip(0, view.shape[::-1] * 2)])
        return found(*rows)


@pytest.mark.parametrize("seed", range(8))
def test_planted_objects_of_any_size_are_each_found_once(seed):
    rng = np.random.default_rng(seed)
    size = rng.integers([101, 60], [700, 500])
    image, boxes = np.zeros((size[1], size[0], 3), np.uint8), []
    for sides in np.exp(rng.uniform(np.log(10), np.log(260), (200, 2))).astype(int):
        x1, y1 = rng.integers(0, size)
        x2, y2 = np.minimum(sides + np.array([x1, y1]), size)
        if min(x2 - x1, y2 - y1) >= 10 and not image[y1:y2, x1:x2].any():
            boxes.append([x1, y1, x2, y2])
            image[y1:y2, x1:x2] = len(boxes)
    result = Detector(Planted(noise=0.7), tile=TILE)(image)
    assert len(result) == len(boxes) > 5
    assert np.abs(result.boxes - np.array(boxes)[:, None]).max(axis=2).min(axis=1).max() < 1
    np.testing.assert_allclose(result.points.reshape(-1, 4), result.boxes, atol=1e-3)
    assert (np.diff(result.scores) <= 0).all()


def test_tiles_run_in_batches_and_an_image_that_fits_one_runs_once():
    detector = Detector(Planted(), tile=TILE)
    detector([np.zeros((180, 400, 3), np.uint8), np.zeros((100, 70, 3), np.uint8)])
    assert detector.backend.batches == [1, 4, 4, 2, 1]


def test_only_one_batch_of_tiles_is_in_memory():
    detector = Detector(Planted(), tile=TILE)
    image = detector.prepare(np.zeros((1500, 2000, 3), np.uint8))
    tracemalloc.start()
    next(detector.run([(None, image)], 0.3))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.5 * sum(detector.backend.batches) * TILE**2  # half of all the tiles' bytes


def oriented(boxes, scores, size):
    """Detections of rectangles (N, 8) in a view of `size`. The points are the corners."""
    corners = geometry.to_corners(np.asarray(boxes, np.float32))
    hulls = geometry.clip(geometry.enclose(corners, oriented=False), np.array([0, 0, *size]))
    labels, scores = np.zeros(len(corners), int), np.float32(scores)
    return dict(boxes=hulls, corners=corners, points=corners.copy(), scores=scores, labels=labels)


def moored(rng, size):
    """Rows of ships that lie two pixels apart, side by side and end to end, at one angle."""
    length, width = rng.uniform(25, 150), rng.uniform(7, 12)
    starts = np.mgrid[-600 : 600 : length + 2, -600 : 600 : width + 2].reshape(2, -1).T
    ships = rotated(np.hstack([starts, starts + np.array([length, width])]), rng.uniform(0, 3.2))
    return ships[geometry.share_inside(ships, np.array([0, 0, *size])) > 0.999]


def seen_in_tiles(rng, ships, windows, noise):
    """Each tile finds every piece of 40 pixels or more, with its sides and angle a little off."""
    for window in windows:
        pieces = geometry.clip(ships[geometry.intersections(ships, window) > 40], window)
        corners = geometry.to_corners(pieces) - window[:2]
        corners = corners + rng.uniform(-noise, noise, corners.shape)
        # Models start at any corner.
        boxes = np.roll(geometry.enclose(corners, oriented=True), 2 * rng.integers(4), axis=1)
        yield oriented(boxes, rng.uniform(0.6, 1, len(boxes)), (TILE, TILE))


@pytest.mark.parametrize("seed", range(6))
def test_long_rotated_objects_that_lie_close_together_are_each_found_once(seed):
    rng, size = np.random.default_rng(seed), (400, 300)
    ships, windows = moored(rng, size), tile_windows(*size, TILE)
    seen_whole = ships[rng.random(len(ships)) < 0.3]
    whole = oriented(seen_whole, rng.uniform(0.3, 1, len(seen_whole)), size)
    result = join_tiles(whole, list(seen_in_tiles(rng, ships, windows, noise=0.5)), windows)
    boxes = result["corners"].reshape(-1, 8)
    assert len(boxes) == len(ships) > 15
    assert geometry.paired_iou(boxes[:, None], ships).max(axis=0).min() > 0.7
    np.testing.assert_allclose(result["points"], result["corners"], atol=0.01)
    np.testing.assert_allclose(result["boxes"], geometry.hulls(boxes).clip(0, size * 2), atol=0.01)


def test_views_vote_on_a_rotated_box_whichever_corner_they_start_at():
    def view(*rows):
        boxes = [np.roll(rotated(np.array([box]), 0.7)[0], 2 * start) for box, start, _ in rows]
        return oriented(boxes, [score for *_, score in rows], (100, 100))

    # The neighbour's hull is almost the same, but it is another object.
    first = view(([60, 0, 160, 10], 0, 0.9), ([60, 11, 160, 21], 1, 0.8))
    second = view(([68, 0, 168, 10], 3, 0.3))
    result = vote(first, [first, second], 0.5, lambda points: points.reshape(-1, 8), (100, 100))
    expected = view(([62, 0, 162, 10], 0, 0.6), ([60, 11, 160, 21], 1, 0.4))
    for name, values in expected.items():
        np.testing.assert_allclose(result[name], values, atol=1e-3)
