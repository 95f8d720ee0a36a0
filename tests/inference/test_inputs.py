import pytest
from PIL import Image

from reppoints_plugin.errors import UserError
from reppoints_plugin.inference.inputs import find_inputs
from reppoints_plugin.inference.pictures import save_picture


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def found(paths, out):
    inputs = find_inputs(paths, out)
    return [file.relative_to(inputs.root).as_posix() for file in inputs.files]


def test_folders_are_searched_to_any_depth_in_any_letter_case(tmp_path):
    touch(tmp_path, "b.JPG", "a.png", "x/y/c.Jpeg", "x/d.MOV", "notes.txt")
    assert found([tmp_path], tmp_path / "out") == ["a.png", "b.JPG", "x/d.MOV", "x/y/c.Jpeg"]


def test_hidden_files_and_the_output_folder_are_left_out(tmp_path):
    touch(tmp_path, "a.jpg", "._a.jpg", ".thumbnails/a.jpg", "out/a.jpg")
    assert found([tmp_path], tmp_path / "out") == ["a.jpg"]


def test_several_inputs_are_relative_to_the_folder_that_holds_them_and_listed_once(tmp_path):
    touch(tmp_path, "day/a.jpg", "night/a.jpg")
    paths = [tmp_path / "day", tmp_path / "night/a.jpg", tmp_path / "night/../day/a.jpg"]
    assert found(paths, tmp_path / "out") == ["day/a.jpg", "night/a.jpg"]


def test_linked_folders_are_followed_but_not_in_circles(tmp_path):
    touch(tmp_path, "in/a.jpg", "elsewhere/b.jpg")
    (tmp_path / "in/more").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/back").symlink_to(tmp_path / "in")
    assert found([tmp_path / "in"], tmp_path / "out") == ["a.jpg", "more/b.jpg"]


def test_a_missing_input_and_an_empty_folder_are_errors(tmp_path):
    with pytest.raises(UserError, match=r"typo\.jpg: no such file"):
        find_inputs([tmp_path / "typo.jpg"], tmp_path / "out")
    with pytest.raises(UserError, match="no images or videos"):
        find_inputs([tmp_path], tmp_path / "out")


def test_every_file_is_used_or_counted_and_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    touch(
        tmp_path / "in", "a.HEIC", "b.3gp", "c.ts", "d.CR2", "e.cr2", "scan", ".f.jpg", ".g/h.jpg"
    )
    save_picture(Image.new("RGB", (6, 4)), tmp_path / "in/old/a.jpg", "predict")
    inputs = find_inputs([tmp_path.joinpath("in").relative_to(tmp_path)], tmp_path / "out")
    assert [file.name for file in inputs.files] == ["a.HEIC", "b.3gp", "c.ts"]
    assert sorted(map(str, inputs.notes)) == [
        "Skipped .cr2 files: 2 (in/d.CR2, in/e.cr2)",
        "Skipped hidden files: 1 (in/.f.jpg)",
        "Skipped hidden folders: 1 (in/.g)",
        "Skipped images that reppoints wrote: 1 (in/old/a.jpg)",
        "Skipped other files: 1 (in/scan)",
    ]
