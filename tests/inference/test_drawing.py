import numpy as np
import pytest

from reppoints_plugin.inference.drawing import class_colour, draw

CLASSES = ("disc", "square")
GREY = 90


def blank(width, height):
    return np.full((height, width, 3), GREY, np.uint8)


def rgb(label):
    return class_colour(label)[:3]


def changed(picture):
    return (np.asarray(picture) != GREY).any(axis=2)


def test_no_detections_give_the_image_back():
    image = np.random.default_rng(0).integers(0, 256, (240, 400, 3), dtype=np.uint8)
    np.testing.assert_array_equal(draw(image, [], [], CLASSES, [], []), image)


def test_box_and_points_lie_at_their_pixels_in_the_colour_of_the_class():
    image = blank(640, 400)
    picture = draw(image, [[100, 60, 500, 300]], [1], CLASSES, [0.9], [[[420.5, 130.5]]])
    for on_a_mark in [(100, 200), (499, 200), (400, 60), (400, 299), (420, 130)]:
        assert picture.getpixel(on_a_mark) == rgb(1)
    assert picture.getpixel((420, 270)) == (GREY,) * 3
    assert (image == GREY).all()


def test_a_rotated_box_is_drawn_along_its_sides_with_its_caption_at_its_top_corner():
    corners = np.array([[[480, 60], [510, 100], [190, 340], [160, 300]]])
    picture = draw(blank(640, 400), corners, [1], CLASSES, [0.9])
    for middle in (corners[0] + np.roll(corners[0], 1, axis=0)) // 2:
        assert picture.getpixel(tuple(middle.tolist())) == pytest.approx(rgb(1), abs=20)
    ink = changed(picture)
    assert not (ink[200, 335] or ink[:280, :170].any())  # the inside, and the hull's corner
    assert ink[48:56, 482:520].all()


def test_trace_joins_the_cell_to_the_initial_point_and_that_to_the_refined_one():
    arguments = (blank(640, 400), [[50, 50, 600, 350]], [0], CLASSES, [0.9], [[[300, 300]]])
    plain = changed(draw(*arguments))
    traced = changed(draw(*arguments, initial_points=[[[300, 100]]], cells=[[100, 100]]))
    assert traced[100, 200] and traced[200, 300]
    assert not (plain[100, 200] or plain[200, 300] or traced[200, 200])


@pytest.mark.parametrize(
    ("size", "drawn"),
    [
        ((16, 16), (320, 320)),
        ((1, 1), (320, 320)),
        ((2000, 20), (2000, 20)),
        ((20, 2000), (20, 2000)),
        ((2000, 1), (8000, 4)),
    ],
)
def test_only_images_too_small_for_a_caption_are_enlarged(size, drawn):
    picture = draw(blank(*size), [[0, 0, *size]], [0], ["a long name " * 30], [0.5])
    assert picture.size == drawn
    assert changed(picture).any()


def test_marks_keep_their_share_of_a_larger_image():
    def share(scale):
        box, points = np.array([[100, 60, 500, 300]]), np.array([[[200, 200], [300, 250]]])
        image = blank(640 * scale, 480 * scale)
        return changed(draw(image, box * scale, [0], CLASSES, [0.9], points * scale)).mean()

    assert share(3) == pytest.approx(share(1), rel=0.25)


def test_a_small_object_in_a_large_photo_stays_in_view():
    points = [[[x, y] for x in (1005, 1015, 1025) for y in (505, 515, 525)]]
    ink = changed(draw(blank(4000, 3000), [[1000, 500, 1030, 530]], [0], CLASSES, [0.9], points))
    assert 0.1 < ink[502:528, 1002:1028].mean() < 0.5
    assert ink.any(axis=1).sum() < 60  # the box and its caption


def test_names_are_text_and_never_formulas():
    def picture(name):
        return changed(draw(blank(400, 300), [[10, 50, 15, 90]], [0], [name]))

    # As a formula, the first would not parse and the second would be as narrow as "x".
    assert picture(r"$\nonsense{$").any()
    assert picture("$x$").sum() > picture("xx").sum()


def test_points_far_outside_or_not_finite_are_left_out():
    arguments = (blank(400, 300), [[50, 50, 200, 200]], [0], CLASSES, [0.9])
    astray = draw(*arguments, points=[[[np.nan, 5], [1e12, -1e12]]])
    np.testing.assert_array_equal(astray, draw(*arguments))


def test_eighty_classes_have_eighty_colours():
    assert len({rgb(label) for label in range(80)}) == 80
