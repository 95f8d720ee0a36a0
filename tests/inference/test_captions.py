from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from matplotlib import font_manager

from reppoints_plugin.inference.captions import DEFAULT_FONT, Layout, lettering

NO_POINTS = np.empty((0, 2))


def test_accents_and_cyrillic_need_no_system_font():
    assert lettering("Plättchen  клетка", 0) == ("Plättchen клетка", DEFAULT_FONT)


def test_other_scripts_come_from_a_system_font_that_has_them(monkeypatch, tmp_path):
    damaged = tmp_path / "a.ttf"
    damaged.write_bytes(b"not a font")
    # The one Japanese letter among matplotlib's own fonts.
    stix = str(Path(DEFAULT_FONT).with_name("STIXGeneral.ttf"))
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: [str(damaged), DEFAULT_FONT, stix])
    assert lettering("の", 0) == ("の", stix)


def test_a_name_that_no_font_has_becomes_its_number_with_a_warning(monkeypatch):
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: [DEFAULT_FONT])
    with pytest.warns(UserWarning, match="白细胞.*fonts-noto-cjk"):
        assert lettering("白细胞", 7)[0] == "class 7"


def test_caption_sits_above_the_top_left_corner():
    assert Layout(200, 100, NO_POINTS).claim([30, 40, 120, 90], 50, 12, 0) == (30, 28)


def test_caption_moves_off_points():
    layout = Layout(200, 100, np.array([[35.0, 33.0]]))
    assert layout.claim([30, 40, 120, 90], 50, 12, 5) == (70, 28)


def test_caption_that_must_hide_too_many_points_gets_no_place():
    layout = Layout(200, 100, np.array([[35.0, 33.0], [35.0, 55.0]]))
    assert layout.claim([30, 40, 40, 50], 50, 12, 0) is None
    assert layout.claim([30, 40, 40, 50], 50, 12, 1) == (30, 28)


@pytest.mark.parametrize("seed", range(3))
def test_captions_in_a_crowd_stay_inside_and_apart(seed):
    layout = Layout(200, 100, NO_POINTS)
    corners = np.random.default_rng(seed).uniform(-20, [200, 100], (80, 2))
    claims = [layout.claim([x, y, x + 40, y + 30], 50, 12, 0) for x, y in corners]
    placed = [corner for corner in claims if corner is not None]
    assert len(placed) > 10
    assert all(0 <= x <= 150 and 0 <= y <= 88 for x, y in placed)
    assert all(abs(a[0] - b[0]) >= 50 or abs(a[1] - b[1]) >= 12 for a, b in combinations(placed, 2))
