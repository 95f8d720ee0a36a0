import itertools
import sys

import pytest

from reppoints_plugin.progress import Progress, clock


@pytest.fixture
def slow(monkeypatch):
    """Make ten seconds pass whenever tqdm looks at the time."""
    monkeypatch.setattr("tqdm.std.time", itertools.count(step=10).__next__)


def test_a_log_gets_whole_lines(slow, capsys):
    assert list(Progress("abcdef", desc="Reading")) == list("abcdef")
    log = capsys.readouterr().err
    assert "\r" not in log
    assert log.startswith("Reading  2/6  ")
    assert all(line.endswith(" left") for line in log.splitlines())


def test_a_terminal_gets_one_line_that_is_erased(slow, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    list(Progress(iter("abc"), desc="Reading"))
    screen = capsys.readouterr().err
    assert "\rReading  2" in screen
    assert "\n" not in screen
    assert screen.endswith(" \r")


def test_long_durations_have_hours():
    assert [clock(59.6), clock(3725)] == ["01:00", "1:02:05"]
