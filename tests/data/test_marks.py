import io

import pytest
from data.pictures import photo, product
from PIL import Image

from reppoints_plugin.data.marks import is_marked, join_marks, marks_of
from reppoints_plugin.data.verify import facts_of


@pytest.fixture
def saved(tmp_path):
    """Give the paths and the facts of some images, each under a new name."""

    def save(images):
        paths = []
        for image in images:
            paths.append(str(tmp_path / f"{len(list(tmp_path.iterdir()))}.png"))
            image.save(paths[-1])
        return paths, facts_of(paths)

    return save


def recompressed(image):
    image.save(file := io.BytesIO(), "JPEG", quality=60)
    return Image.open(file)


@pytest.mark.parametrize("make", [product, lambda number: photo(number).resize((256, 192))])
@pytest.mark.parametrize(
    "change",
    [
        recompressed,
        lambda image: recompressed(image.resize((192, 192))),
        lambda image: image.resize((128, 96)),
        lambda image: image.transpose(Image.Transpose.ROTATE_90),
    ],
)
def test_copies_are_known_under_any_name_and_similar_images_are_not(saved, make, change):
    marks = marks_of(*saved(map(make, range(0, 26, 2))))
    found = is_marked(marks, *saved(change(make(number)) for number in range(26)))
    assert found.tolist() == [True, False] * 13


def test_blank_and_unreadable_images_are_known_only_by_their_pixels(saved):
    paths, facts = saved(Image.new("L", (32, 24), level) for level in (0, 200))
    marks = marks_of([paths[0], "gone.png"], [facts[0], None])
    assert is_marked(marks, [*paths, "gone.png"], [*facts, None]).tolist() == [True, False, False]
    assert is_marked("", paths, facts).tolist() == [False, False]


def test_marks_of_format_1_are_known_by_their_pixels_among_new_ones(saved):
    paths, facts = saved(map(photo, range(6)))
    old = "".join(fact.digest[:16] + "0123456789abcdef01234567" for fact in facts[:3])
    new = marks_of(paths[3:5], facts[3:5])
    both = join_marks(old, new)
    assert both == join_marks(both, new) == join_marks(new, old)
    assert is_marked(both, paths, facts).tolist() == [True] * 5 + [False]
