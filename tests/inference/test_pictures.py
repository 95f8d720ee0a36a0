from pathlib import Path

import pytest
from PIL import Image

from reppoints_plugin.errors import UserError
from reppoints_plugin.inference.pictures import check_targets, plan_pictures, save_picture
from reppoints_plugin.inference.video import is_video


def planned(*names):
    kinds = {Path("in", name): "video" if is_video(Path(name)) else "image" for name in names}
    targets = plan_pictures(kinds, Path("in"), Path("out"))
    return [target.relative_to("out").as_posix() for target in targets.values()]


def test_pictures_keep_their_relative_paths_and_names():
    names = ["a.jpg", "a.png", "day/a.jpg", "B.JPG", "clip.MP4"]
    assert planned(*names) == names


def test_formats_that_we_do_not_write_get_another_suffix():
    assert planned("a.gif", "a.AVI", "scan") == ["a.gif.png", "a.AVI.mp4", "scan.png"]


def test_names_that_would_meet_are_numbered():
    assert planned("a.jpg", "a.JPG", "a-2.jpg") == ["a.jpg", "a-2.JPG", "a-2-2.jpg"]
    assert planned("a.gif", "a.gif.png") == ["a.gif.png", "a.gif-2.png"]


def test_a_name_that_would_grow_too_long_is_cut_between_characters():
    stem = "猫" * 83  # 249 bytes
    assert planned(f"{stem}ab.jpg", f"{stem}ab.JPG") == [f"{stem}ab.jpg", f"{stem}-2.JPG"]
    assert planned(f"{stem}.gif", f"a{stem}b.JPG", f"a{stem}b.jpg") == [
        f"{stem}.g.png",
        f"a{stem}b.JPG",
        f"a{stem[:-1]}-2.jpg",
    ]


def test_an_input_is_never_a_target_even_through_a_link_and_if_we_drew_it(tmp_path):
    save_picture(Image.new("RGB", (6, 4)), tmp_path / "in/a.jpg", "predict")
    (tmp_path / "out").symlink_to(tmp_path / "in")
    with pytest.raises(UserError, match=r"a\.jpg: this input would be replaced"):
        check_targets([tmp_path / "out/a.jpg"], [tmp_path / "in/a.jpg"], "predict")


@pytest.mark.parametrize(
    ("name", "kind"),
    [("a.JPG", "JPEG"), ("a.png", "PNG"), ("a.bmp", "BMP"), ("a.tif", "TIFF"), ("a.webp", "WEBP")],
)
def test_a_picture_has_the_format_that_its_name_says(tmp_path, name, kind):
    save_picture(Image.new("RGB", (6, 4)), tmp_path / "new" / name, "predict")
    with Image.open(tmp_path / "new" / name) as saved:
        assert (saved.format, saved.size) == (kind, (6, 4))
