import numpy as np
import pytest

from reppoints_plugin.data.tiles import tile_windows
from reppoints_plugin.errors import UserError
from reppoints_plugin.settings import as_tile


def test_tiles_are_evenly_spaced_and_no_larger_than_the_image():
    assert tile_windows(220, 70, 100).tolist() == [
        [0, 0, 100, 70],
        [60, 0, 160, 70],
        [120, 0, 220, 70],
    ]


@pytest.mark.parametrize("seed", range(20))
def test_tiles_cover_the_image_and_overlap_by_a_fifth(seed):
    rng = np.random.default_rng(seed)
    width, height, tile = rng.integers([1, 1, 64], [5000, 5000, 900]).tolist()
    windows = tile_windows(width, height, tile)
    assert windows[0, :2].tolist() == [0, 0] and windows[-1, 2:].tolist() == [width, height]
    assert (windows[:, 2:] - windows[:, :2] == [min(tile, width), min(tile, height)]).all()
    for axis in (0, 1):
        assert (np.diff(np.unique(windows[:, axis])) <= 0.8 * tile).all()


@pytest.mark.parametrize("tile", [-1, 8, 640.0, "640", True])
def test_a_tile_that_is_no_usable_side_is_refused(tile):
    with pytest.raises(UserError, match="64 pixels or more"):
        as_tile(tile)
