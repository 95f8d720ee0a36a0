"""Which images show the same thing: copies of one photo, and neighbouring frames of a video."""

import base64
import os
import re
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from .paths import stem_of
from .verify import THUMBNAIL, ImageFacts

_ROBOFLOW = re.compile(r"(.+?)(?:_(?:jpe?g|png|bmp|webp|tiff?))?\.rf\.[0-9a-z]+", re.IGNORECASE)
_LABEL_STUDIO = re.compile(r"^(?!\d{8})[0-9a-f]{8}-")  # put before each upload's name; not a date
# Limits on the difference in `_alike_neighbours`, where unrelated images are near 1.
# Two mostly blank images are alike by chance more often than two with detail all over.
_COPY, _PLAIN_FRAME, _FRAME = 0.02, 0.2, 0.6
# In grey levels. Recompressing changes no part of a thumbnail so much, but another object does.
_COPY_LEVELS = 12
_SORTS, _NEIGHBOURS = 12, 4


class Links(NamedTuple):
    """Pairs of indices, each (N, 2), enough to connect every group."""

    identical: np.ndarray  # the same pixels, or Roboflow's variants of one photo
    copies: np.ndarray  # those, and nearly the same pixels
    frames: np.ndarray  # alike, and next to each other in a numbered series


def find_links(names: Sequence[str], facts: Sequence[ImageFacts | None]) -> Links:
    """Link the images with these paths and facts, in time that grows as N log N."""
    grey = thumbnails(facts)
    edges = _edges(grey)
    same = [fact and fact.digest for fact in facts], list(map(roboflow_source, names))
    identical = np.concatenate([_equal(keys) for keys in same])
    copies = [identical]
    # Sorted by a random signature, near copies mostly fall close together. Several sorts find all.
    for seed in range(_SORTS):
        order = np.argsort(signatures(grey, seed), kind="stable")
        pairs = _alike_neighbours(edges, order, np.full(len(names), _COPY))
        change = grey[pairs[:, 0]].astype(np.int16) - grey[pairs[:, 1]]
        copies.append(pairs[np.abs(change).max(axis=(1, 2), initial=0) <= _COPY_LEVELS])

    keys = list(map(series_key, names))
    order = np.array(sorted(range(len(names)), key=keys.__getitem__), dtype=np.int64)
    steps = np.abs(edges)
    detailed = np.median(steps, axis=1) > 0.4 * steps.mean(axis=1)
    pairs = _alike_neighbours(edges, order, np.where(detailed, _FRAME, _PLAIN_FRAME))
    in_series = np.array([keys[a][0] == keys[b][0] for a, b in pairs.tolist()], dtype=bool)
    distinct = np.unique(np.sort(np.concatenate(copies), axis=1), axis=0)
    return Links(identical, distinct, pairs[in_series])


def group(count: int, *links: np.ndarray) -> np.ndarray:
    """For each of `count` images, the number of the group that `links` put it in."""
    from scipy.sparse import coo_matrix, csgraph

    first, second = np.concatenate(links).T
    graph = coo_matrix((np.ones(len(first)), (first, second)), shape=(count, count))
    return csgraph.connected_components(graph, directed=False)[1]


def series_key(path: str) -> tuple[list[str], list[int], str]:
    """A sort key. Its first part is shared by a series: paths that differ only in their numbers."""
    pieces = re.split(r"(\d{1,30})", f"{os.path.dirname(path)}/{photo_name(path)}")
    return pieces[0::2], list(map(int, pieces[1::2])), path


def roboflow_source(path: str) -> str | None:
    """NAME, for Roboflow's NAME_jpg.rf.HASH.jpg."""
    match = _ROBOFLOW.fullmatch(stem_of(path))
    return match[1] if match else None


def photo_name(path: str) -> str:
    """An image's name without folders, suffix, or what Roboflow and Label Studio add."""
    return _LABEL_STUDIO.sub("", roboflow_source(path) or stem_of(path))


def thumbnails(facts: Sequence[ImageFacts | None]) -> np.ndarray:
    """(N, THUMBNAIL, THUMBNAIL) grey levels. An image that cannot be read is black."""
    cells = (base64.b64decode(fact.thumbnail) if fact else bytes(THUMBNAIL**2) for fact in facts)
    return np.frombuffer(b"".join(cells), dtype=np.uint8).reshape(-1, THUMBNAIL, THUMBNAIL)


def signatures(grey: np.ndarray, seed: int = 0) -> np.ndarray:
    """64 bits for each thumbnail, of which few differ between copies: signs of random sums."""
    # RandomState's stream is frozen, which the signatures in checkpoints rely on.
    weights = np.random.RandomState(seed).standard_normal((2 * THUMBNAIL * (THUMBNAIL - 1), 64))
    blocks = np.array_split(grey, len(grey) // 4096 + 1)
    bits = np.concatenate([_edges(block) @ weights.astype(np.float32) > 0 for block in blocks])
    return np.packbits(bits, axis=1).view(">u8").ravel()


def _edges(grey: np.ndarray) -> np.ndarray:
    """Steps between neighbouring cells. Unlike the levels, they tell one sky from another."""
    levels = grey.astype(np.int16)
    steps = (np.diff(levels, axis=axis).reshape(-1, THUMBNAIL * (THUMBNAIL - 1)) for axis in (1, 2))
    return np.hstack(list(steps))


def _alike_neighbours(edges: np.ndarray, order: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """The pairs that are near each other in `order` and differ by less than both their `limits`.

    The difference of a and b is |a - b|^2 / (|a|^2 + |b|^2), so blank images match nothing.
    """
    pairs = [np.empty((0, 2), dtype=np.int64)]
    for start in range(0, len(order), 4096):
        indices = order[start : start + 4096 + _NEIGHBOURS]
        block = edges[indices].astype(np.float32)
        energy = np.einsum("ij,ij->i", block, block)
        for gap in range(1, _NEIGHBOURS + 1):
            limit = np.minimum(limits[indices[:-gap]], limits[indices[gap:]])
            total = energy[:-gap] + energy[gap:]
            difference = total - 2 * np.einsum("ij,ij->i", block[:-gap], block[gap:])
            pairs.append(
                np.column_stack([indices[:-gap], indices[gap:]])[difference < limit * total]
            )
    return np.concatenate(pairs)


def _equal(keys: Sequence[Hashable]) -> np.ndarray:
    """Link each image to the first with its key. None matches nothing."""
    first: dict[Hashable, int] = {}
    pairs = [(first.setdefault(key, i), i) for i, key in enumerate(keys) if key is not None]
    return np.array([(a, b) for a, b in pairs if a != b], dtype=np.int64).reshape(-1, 2)
