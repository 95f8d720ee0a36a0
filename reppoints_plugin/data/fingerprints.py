"""Fingerprints of images, with which a checkpoint recognises its training images."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from .copies import SKETCH, appearances, orientations, photo_name, sketches
from .verify import facts_of

_SIZE = SKETCH + 3
# A fingerprint is hexadecimal: a hash of the pixels, "+", and the bytes from `_descriptions`.
# In format 1, the hash is followed directly by 24 digits for `_are_old_copies`.
_FINGERPRINT = re.compile(rf"([0-9a-f]{{16}})(?:\+([0-9a-f]{{{2 * _SIZE}}})|([0-9a-f]{{24}}))")
_COPY_DISTANCE = 20  # between the descriptions of an image and a resized or recompressed copy
_COPY_BITS = 8  # how many of a signature's 64 bits may differ in a resized or recompressed copy


def fingerprints_of(paths: Sequence[str], earlier: str = "") -> str:
    """One text with the fingerprints of the readable images and the `earlier` ones, each once."""
    facts = facts_of(paths)
    rows = zip(facts, _descriptions(*appearances(facts)), strict=True)
    new = {f"{fact.digest[:16]}+{row.tobytes().hex()}" for fact, row in rows if fact}
    return "".join(sorted(new.union(match[0] for match in _FINGERPRINT.finditer(earlier))))


def is_recognised(fingerprints: str, paths: Sequence[str]) -> np.ndarray:
    """A mask of the images in `fingerprints`, and of their duplicates under any name."""
    from scipy.spatial import KDTree

    found, facts = _FINGERPRINT.findall(fingerprints), facts_of(paths)
    digests = {digest for digest, _, _ in found}
    known = np.array([bool(fact and fact.digest[:16] in digests) for fact in facts], dtype=bool)
    stored = bytes.fromhex("".join(description for _, description, _ in found))
    tree = KDTree(np.frombuffer(stored, dtype=np.int8).reshape(-1, _SIZE))
    grey, contrast = appearances(facts)
    known |= _are_old_copies([old for _, _, old in found if old], paths, grey)
    has_content = np.ptp(grey, axis=(1, 2)) > 0  # All blank images have the same description.
    for turned in orientations(grey):
        rest = np.flatnonzero(has_content & ~known)
        described = _descriptions(turned[rest], contrast[rest])
        known[rest] = np.isfinite(tree.query(described, distance_upper_bound=_COPY_DISTANCE)[0])
    return known


def _descriptions(grey: np.ndarray, contrast: np.ndarray) -> np.ndarray:
    """(N, _SIZE) bytes for the edges and the colours, too few to draw an image from."""
    brightness = contrast.mean(axis=1, keepdims=True)
    colours = 200 * (contrast - brightness) + 30 * (brightness - 3)
    return np.hstack([100 * sketches(grey), colours]).round().clip(-127, 127).astype(np.int8)


def _are_old_copies(stored: Sequence[str], paths: Sequence[str], grey: np.ndarray) -> np.ndarray:
    """A mask of the images that are duplicates of one with a fingerprint of format 1.

    Each is hexadecimal: 8 digits of a hash of the name, then 16 of the signature.
    """
    by_name = defaultdict(list)
    for text in stored:
        by_name[text[:8]].append(int(text[8:], 16))
    copies = np.zeros(len(paths), dtype=bool)
    for index, path in enumerate(paths if stored else ()):
        name = hashlib.sha256(ascii(photo_name(path)).encode()).hexdigest()[:8]
        if name in by_name and (own := _signature(grey[index])):  # 0 is a blank image's
            copies[index] = any((own ^ other).bit_count() <= _COPY_BITS for other in by_name[name])
    return copies


def _signature(grey: np.ndarray) -> int:
    """The signs of 64 fixed random projections of the differences between neighbouring pixels."""
    steps = np.concatenate([np.diff(grey.astype(int), axis=axis).ravel() for axis in (0, 1)])
    weights = np.random.RandomState(0).standard_normal((len(steps), 64))
    return int.from_bytes(np.packbits(steps @ weights > 0).tobytes(), "big")
