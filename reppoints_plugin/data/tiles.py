"""The positions of the tiles in a large image."""

import math

import numpy as np

OVERLAP = 0.2  # the minimum overlap of neighbouring tiles, as a fraction of their side


def tile_windows(width: int, height: int, tile: int) -> np.ndarray:
    """Cover an image with equal, evenly spaced tiles (T, 4), as (x1, y1, x2, y2)."""
    return np.array(
        [
            (x, y, min(x + tile, width), min(y + tile, height))
            for y in _starts(height, tile)
            for x in _starts(width, tile)
        ]
    )


def _starts(length: int, tile: int) -> np.ndarray:
    last = max(length - tile, 0)
    steps = math.ceil(last / math.floor(tile * (1 - OVERLAP)))
    return np.linspace(0, last, steps + 1).round().astype(int)
