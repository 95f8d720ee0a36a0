import errno
import json
import os
import random
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from reppoints_plugin import files
from reppoints_plugin.errors import UserError
from reppoints_plugin.files import atomic_write, check_outputs, is_output, write_json


def write(path, content, owner="test"):
    with atomic_write(path, owner) as file:
        file.write(content)


def test_a_command_replaces_its_own_file_after_the_folder_has_moved(tmp_path):
    write(tmp_path / "a" / "deep" / "x.json", b"1")
    moved = (tmp_path / "a").rename(tmp_path / "b") / "deep" / "x.json"
    check_outputs([moved], "test")
    write(moved, b"2")
    assert moved.read_bytes() == b"2"


@pytest.mark.parametrize("kind", ["user's", "edited", "train's", "renamed", "link", "folder"])
def test_a_foreign_file_is_refused_before_the_work_and_at_its_end(tmp_path, kind):
    path, other = tmp_path / "x.json", tmp_path / "other.json"
    write(other, b"ours")
    if kind == "edited":
        write(path, b"ours")
    {
        "user's": lambda: path.write_bytes(b"mine"),
        "edited": lambda: path.write_bytes(b"mine"),
        "train's": lambda: write(path, b"ours", "train"),
        "renamed": lambda: other.rename(path),
        "link": lambda: path.symlink_to("missing"),
        "folder": path.mkdir,
    }[kind]()
    before = path.lstat().st_ino, sorted(tmp_path.iterdir())
    with pytest.raises(UserError, match=r"x\.json: this file would be replaced"):
        check_outputs([other, path], "test")
    with pytest.raises(UserError, match=r"x\.json: this file would be replaced"):
        write(path, b"new")
    assert (path.lstat().st_ino, sorted(tmp_path.iterdir())) == before


def test_many_foreign_files_give_one_message(tmp_path):
    paths = [tmp_path / f"{number}.jpg" for number in range(5)]
    for path in paths:
        path.touch()
    with pytest.raises(UserError, match=r"0\.jpg: this file and 4 more"):
        check_outputs(paths, "predict")


def test_files_are_adopted_only_where_the_command_has_no_ledger(tmp_path):
    path = tmp_path / "metrics.json"
    path.write_text("from a run that kept no ledger")
    write(tmp_path / "model.onnx", b"graph", "export")
    check_outputs([path, tmp_path / "absent"], "train", adopt=True)
    assert is_output(path, "train")
    path.write_text("edited")
    with pytest.raises(UserError, match="would be replaced"):
        check_outputs([path], "train", adopt=True)


def test_the_longest_name_is_written_and_a_longer_one_is_refused_with_the_cause(tmp_path):
    longest = tmp_path / ("é" * 125 + "a.jpg")
    write(longest, b"1")
    write(longest, b"2")
    assert longest.read_bytes() == b"2"
    with pytest.raises(UserError, match="Choose a shorter name"):
        check_outputs([tmp_path / ("a" * 256)], "test")


def test_a_file_in_the_place_of_a_folder_is_named(tmp_path):
    (tmp_path / "out").touch()
    with pytest.raises(UserError, match="out is not a folder"):
        check_outputs([tmp_path / "out" / "deep" / "x.json"], "test")


def test_a_full_disk_leaves_the_earlier_file(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    write(tmp_path / "x", b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(UserError, match="Free some space"):
        write(tmp_path / "x", b"new")
    assert (tmp_path / "x").read_bytes() == b"old"
    assert sorted(os.listdir(tmp_path)) == [".reppoints-test", "x"]


@pytest.mark.parametrize("moment", ["os.fsync", "Path.replace", "Path.unlink"])
def test_a_killed_command_can_be_run_again_and_leaves_nothing_behind(tmp_path, moment):
    path = tmp_path / "x.json"
    write(path, b"old")
    program = f"""
import os, sys
from pathlib import Path
from reppoints_plugin.files import write_json
{moment} = lambda *args, **kwargs: os._exit(9)
write_json(sys.argv[1], "new", owner="test")
"""
    assert subprocess.run([sys.executable, "-c", program, path], check=False).returncode == 9
    assert path.read_bytes() == (b'"new"\n' if moment == "Path.unlink" else b"old")
    check_outputs([path], "test")
    assert sorted(os.listdir(tmp_path)) == [".reppoints-test", "x.json"]


def test_writers_share_a_ledger_and_it_is_not_read_again_for_each_file(tmp_path, monkeypatch):
    paths = [tmp_path / f"{number % 50}.txt" for number in range(100)]  # ranks may repeat an image
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda path: write(path, b"1"), paths))
    readings = []
    monkeypatch.setattr(files, "_read", lambda p, read=files._read: readings.append(p) or read(p))
    check_outputs(paths, "test")
    for path in paths[:50]:
        write(path, b"2")
    assert len(readings) == 1


def test_a_name_that_is_not_utf8_is_valid_json(tmp_path):
    write_json(tmp_path / "x.json", ["caf\udce9.jpg", "猫"])
    assert json.loads((tmp_path / "x.json").read_bytes()) == ["caf\udce9.jpg", "猫"]


@pytest.mark.parametrize("seed", range(10))
def test_no_foreign_file_ever_changes_and_no_own_file_is_refused(tmp_path, seed):
    rng = random.Random(seed)
    folder = tmp_path / "0"
    (folder / "deep").mkdir(parents=True)
    names = [Path(name) for name in ("a.jpg", "b.json", "deep/a.jpg", "deep/" + "n" * 255)]
    expected = {}  # name: (who wrote it, its content)
    for step in range(1, 80):
        name, who = rng.choice(names), rng.choice(["user", "train", "test"])
        path, content = folder / name, rng.randbytes(8)
        action = rng.choice(["write", "write", "write", "interrupt", "delete", "move"])
        if action == "move":
            folder = Path(shutil.copytree(folder, tmp_path / str(step)))
        elif action == "delete":
            path.unlink(missing_ok=True)
            expected.pop(name, None)
        elif who == "user":
            path.write_bytes(content)
            expected[name] = who, content
        elif action == "interrupt":
            with suppress(KeyboardInterrupt), atomic_write(path, who) as file:
                file.write(content)
                raise KeyboardInterrupt
        elif name not in expected or expected[name][0] == who:
            check_outputs([path], who)
            write(path, content, who)
            expected[name] = who, content
        else:
            with pytest.raises(UserError):
                check_outputs([path], who)
            with pytest.raises(UserError):
                write(path, content, who)
        found = {name: (folder / name).read_bytes() for name in names if (folder / name).exists()}
        assert found == {name: content for name, (_, content) in expected.items()}


@pytest.mark.parametrize("use", [shutil.copyfile, os.replace, lambda path, _: path.read_bytes()])
def test_a_missing_source_is_not_blamed_on_the_output(tmp_path, use):
    source = tmp_path / "gone.jpg"
    with pytest.raises(UserError) as refusal, files.atomic_path(tmp_path / "out.jpg") as draft:
        use(source, draft)
    assert str(refusal.value).startswith(f"{source}: No such file")
    assert not os.listdir(tmp_path)
