from dataclasses import asdict
from pathlib import Path

import pytest

from reppoints_plugin.errors import UserError
from reppoints_plugin.settings import Settings, detection_cap


def test_settings_read_back_from_plain_data():
    settings = Settings(("a", "b"), True, (640, 480), 256, False, 300, 0.25)
    stored = asdict(settings) | dict(classes=["a", "b"], size=[640, 480], other=1)
    assert Settings.read(Path("a.pth"), stored) == settings
    assert Settings.read(Path("a.pth"), {}) == Settings()


@pytest.mark.parametrize(
    "stored", [dict(size=[1]), dict(size="ab"), dict(tile=3), dict(score_thr=2), dict(classes=1)]
)
def test_damaged_settings_are_refused(stored):
    with pytest.raises(UserError, match=r"a\.pth has damaged settings"):
        Settings.read(Path("a.pth"), stored)


def test_the_cap_leaves_room_for_half_as_many_objects_again():
    assert [detection_cap(n) for n in (100, 101, 198, 201)] == [None, 200, 300, 400]
