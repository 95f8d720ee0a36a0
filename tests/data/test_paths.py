import pytest

from reppoints_plugin.data.paths import locate_images
from reppoints_plugin.errors import UserError


def locate(root, on_disk, names):
    for name in on_disk:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return [path.removeprefix(f"{root}/") for path in locate_images(root, names)]


@pytest.mark.parametrize(
    ("on_disk", "names"),
    [
        (["1.jpg"], ["C:/Users/me/1.jpg"]),
        (["a/1.jpg", "b/1.jpg", "1.jpg"], ["/gone/a/1.jpg", "/gone/b/1.jpg", "/gone/1.jpg"]),
        (["data/1.jpg"], ["1.jpg"]),
        (["my cafe\u0301.JPG"], ["old/my%20café.jpg"]),
    ],
)
def test_images_are_found_by_the_end_of_their_path(tmp_path, on_disk, names):
    assert locate(tmp_path, on_disk, names) == on_disk


@pytest.mark.parametrize(
    ("on_disk", "names"),
    [
        (["b/1.jpg"], ["a/1.jpg"]),
        (["1.jpg"], ["a/1.jpg", "b/1.jpg"]),
    ],
)
def test_namesake_is_never_taken_for_a_missing_image(tmp_path, on_disk, names):
    assert locate(tmp_path, on_disk, names) == names


def test_name_that_fits_two_images_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"1\.jpg: its image could be any of .*a/1\.jpg.*b/1\.jpg"):
        locate(tmp_path, ["a/1.jpg", "b/1.jpg"], ["1.jpg"])
