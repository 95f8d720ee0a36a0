import os
import sys

import pytest

from reppoints_plugin.console import tidy_console


@pytest.mark.parametrize("early", [True, False])
def test_stdout_may_become_a_pipe_at_any_time(tmp_path, monkeypatch, early):
    reading, writing = os.pipe()
    with (tmp_path / "log").open("w", encoding="ascii") as log, open(reading, "rb") as pipe:
        monkeypatch.setattr(sys, "stdout", log)
        if early:
            os.dup2(writing, log.fileno())
        with tidy_console():
            os.dup2(writing, log.fileno())
            print("\u9c7c", flush=True)
        os.close(writing)
        assert pipe.readline() == b"\\u9c7c\n"
        assert log.errors == "strict"
