"""The marks in checkpoints of format 1, which know a copy of an image by its name and its edges."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from .copies import photo_name

_COPY_BITS = 8  # of a signature's 64, how many a resized or recompressed copy may differ in


def are_old_copies(marks: Sequence[str], paths: Sequence[str], grey: np.ndarray) -> np.ndarray:
    """A mask of the images, given with their thumbnails, that are copies of a marked one.

    Each mark is in hexadecimal: 8 digits of a hash of the name, then 16 of the signature.
    """
    by_name = defaultdict(list)
    for mark in marks:
        by_name[mark[:8]].append(int(mark[8:], 16))
    copies = np.zeros(len(paths), dtype=bool)
    for index, path in enumerate(paths if marks else ()):
        name = hashlib.sha256(ascii(photo_name(path)).encode()).hexdigest()[:8]
        if name in by_name and (own := _signature(grey[index])):  # 0 is a blank image's
            copies[index] = any((own ^ other).bit_count() <= _COPY_BITS for other in by_name[name])
    return copies


def _signature(grey: np.ndarray) -> int:
    """The signs of 64 fixed random sums of the steps between neighbouring pixels."""
    steps = np.concatenate([np.diff(grey.astype(int), axis=axis).ravel() for axis in (0, 1)])
    weights = np.random.RandomState(0).standard_normal((len(steps), 64))
    return int.from_bytes(np.packbits(steps @ weights > 0).tobytes(), "big")
