import errno
import os
import shutil
from pathlib import Path

import pytest
from engine.runs import at_call, shapes_config
from helpers import assert_same_weights, train_command

from reppoints_plugin.cli import main
from reppoints_plugin.engine.run_folder import occupied
from reppoints_plugin.engine.runner import Runner
from reppoints_plugin.engine.train_loop import TrainLoop
from reppoints_plugin.errors import UserError


def test_resume_does_not_start_over_on_top_of_a_lone_best(shapes, finished_run, tmp_path):
    shutil.copy(finished_run / "best.pth", tmp_path)
    assert main(train_command(shapes, tmp_path, "--resume", "--seed", 1)) == 2
    assert_same_weights(tmp_path / "best.pth", finished_run / "best.pth")


def test_two_runs_cannot_share_a_folder(shapes, tmp_path, capsys):
    with occupied(tmp_path):
        assert main(train_command(shapes, tmp_path)) == 2
    assert "another run" in capsys.readouterr().err


def test_a_full_disk_keeps_the_last_checkpoint(shapes, finished_run, tmp_path, monkeypatch, capsys):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def fill_disk(*_):
        monkeypatch.setattr(os, "fsync", fail)

    at_call(monkeypatch, TrainLoop, "_step", 6, fill_disk)
    assert main(train_command(shapes, tmp_path)) == 2
    assert "No space left" in capsys.readouterr().err
    assert not list(tmp_path.glob(".*.partial"))
    monkeypatch.undo()
    assert main(train_command(shapes, tmp_path, "--resume")) == 0
    assert_same_weights(tmp_path / "last.pth", finished_run / "last.pth")


@pytest.mark.parametrize("name", ["metrics.json", "curves.png", "resolved_config.py"])
@pytest.mark.parametrize("resuming", [False, True])
def test_a_users_own_file_is_never_replaced(finished_run, tmp_path, name, resuming):
    if resuming:
        shutil.copytree(finished_run, tmp_path, dirs_exist_ok=True)
    (tmp_path / name).write_text("mine")
    with (
        pytest.raises(UserError, match=name),
        occupied(tmp_path, tmp_path / "last.pth" if resuming else None),
    ):
        pass
    assert (tmp_path / name).read_text() == "mine"


def test_a_lone_checkpoint_does_not_vouch_for_the_files_beside_it(finished_run, tmp_path):
    last = Path(shutil.copy(finished_run / "last.pth", tmp_path))
    (tmp_path / "metrics.json").write_text("mine")
    with pytest.raises(UserError, match=r"metrics\.json"), occupied(tmp_path, last):
        pass


def test_a_run_that_was_copied_without_hidden_files_resumes(shapes, finished_run, tmp_path):
    folder = shutil.copytree(finished_run, tmp_path / "run", ignore=shutil.ignore_patterns(".*"))
    assert main(train_command(shapes, folder, "--resume")) == 0
    assert_same_weights(folder / "last.pth", finished_run / "last.pth")


@pytest.mark.parametrize(
    ("function", "number"),
    [("os.mkdir", errno.EACCES), ("os.mkdir", errno.EROFS), ("mmengine.Config.dump", errno.ENOSPC)],
)
def test_a_folder_that_cannot_be_written_is_named(shapes, tmp_path, monkeypatch, function, number):
    def fail(path, *_):
        raise OSError(number, os.strerror(number), path if isinstance(path, str) else None)

    config = shapes_config(shapes, tmp_path / "run")
    monkeypatch.setattr(function, fail)
    with pytest.raises(UserError, match=f"{tmp_path}.*{os.strerror(number)}"):
        Runner.from_cfg(config)


@pytest.mark.parametrize("name", ["makedirs", "fsync"])
def test_resuming_on_a_full_disk_does_not_advise_a_new_start(
    shapes, finished_run, tmp_path, monkeypatch, capsys, name
):
    def fail(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    folder = shutil.copytree(finished_run, tmp_path / "run")
    monkeypatch.setattr(os, name, fail)
    assert main(train_command(shapes, folder, "--resume")) == 2
    message = capsys.readouterr().err
    assert "disk is full" in message and "another" not in message
