import io

import pytest
from data.pictures import photo, product
from PIL import Image

from reppoints_plugin.data.fingerprints import fingerprints_of, is_recognised
from reppoints_plugin.data.verify import facts_of


@pytest.fixture
def saved(tmp_path):
    """Save some images, each under a new name, and give their paths."""

    def save(images):
        paths = []
        for image in images:
            paths.append(str(tmp_path / f"{len(list(tmp_path.iterdir()))}.png"))
            image.save(paths[-1])
        return paths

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
    known = fingerprints_of(saved(map(make, range(0, 26, 2))))
    found = is_recognised(known, saved(change(make(number)) for number in range(26)))
    assert found.tolist() == [True, False] * 13


def test_blank_and_unreadable_images_are_known_only_by_their_pixels(saved):
    paths = saved(Image.new("L", (32, 24), level) for level in (0, 200))
    known = fingerprints_of([paths[0], "gone.png"])
    assert is_recognised(known, [*paths, "gone.png"]).tolist() == [True, False, False]
    assert is_recognised("", paths).tolist() == [False, False]


def test_fingerprints_of_format_1_are_known_by_their_pixels_among_new_ones(saved):
    paths = saved(map(photo, range(6)))
    old = "".join(fact.digest[:16] + "0123456789abcdef01234567" for fact in facts_of(paths[:3]))
    both = fingerprints_of(paths[3:5], old)
    assert both == fingerprints_of(paths[3:5], both)
    assert both == fingerprints_of(paths[4:5], fingerprints_of(paths[3:4]) + old)
    assert is_recognised(both, paths).tolist() == [True] * 5 + [False]
