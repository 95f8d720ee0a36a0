"""Which images show the same thing: copies of one photo, and neighbouring frames of a video."""

import os
import re
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from .paths import stem_of
from .verify import THUMBNAIL, ImageFacts

_ROBOFLOW = re.compile(r"(.+?)(?:_(?:jpe?g|png|bmp|webp|tiff?))?\.rf\.[0-9a-z].*", re.IGNORECASE)
_LABEL_STUDIO = re.compile(r"^(?!\d{8})[0-9a-f]{8}-")  # put before each upload's name; not a date
# Limits on the difference in `_alike_neighbours`, where unrelated images are near 1.
# Two mostly blank images are alike by chance more often than two with detail all over.
_COPY, _PLAIN_FRAME, _FRAME = 0.02, 0.2, 0.6
_PLAIN_LOOSE_FRAME, _LOOSE_FRAME = 0.03, 0.15  # for frames whose names give no order
# In grey levels. Recompressing changes no part of a thumbnail so much, but another object does.
_COPY_LEVELS = 12
_NEIGHBOURS = 4


class Links(NamedTuple):
    """Pairs of indices, each (N, 2), enough to connect every group."""

    identical: np.ndarray  # the same pixels, or Roboflow's variants of one photo
    copies: np.ndarray  # those, and nearly the same pixels, also mirrored, turned or brightened
    namesakes: np.ndarray  # one named after the other, as IMG_1_crop is after IMG_1
    frames: np.ndarray  # much alike, or alike and next to each other in a numbered series


def find_links(names: Sequence[str], facts: Sequence[ImageFacts | None]) -> Links:
    """Link the images with these paths and facts, in time that grows as N log N."""
    grey = thumbnails(facts)
    same = [fact and fact.digest for fact in facts], list(map(roboflow_source, names))
    identical = np.concatenate([_equal(keys) for keys in same])
    edges = _edges(grey)
    steps = np.abs(edges)
    detailed = np.median(steps, axis=1) > 0.4 * steps.mean(axis=1)
    near, alike = _search(grey, 12, np.where(detailed, _LOOSE_FRAME, _PLAIN_LOOSE_FRAME))
    copies = [identical, near]
    for waves in (0.5, 1.5):  # An image that is even by one measure is turned by chance.
        ramp = np.sin(np.linspace(-1, 1, THUMBNAIL) * np.pi * waves)
        copies.append(_search(_standardised(grey, ramp), 4, np.full(len(grey), _COPY))[0])

    keys = list(map(series_key, names))
    order = np.array(sorted(range(len(names)), key=keys.__getitem__), dtype=np.int64)
    pairs, _ = _alike_neighbours(edges, order, np.where(detailed, _FRAME, _PLAIN_FRAME))
    in_series = np.array([keys[a][0] == keys[b][0] for a, b in pairs.tolist()], dtype=bool)
    frames = np.concatenate([pairs[in_series], alike])
    return Links(identical, np.concatenate(copies), _namesakes(names), frames)


def _search(grey: np.ndarray, sorts: int, limits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Near copies, and pairs that differ by less than their `limits`, whatever their names.

    Sorted by a random signature, such images mostly fall together. Several sorts find all.
    """
    edges, copies, alike = _edges(grey), [], []
    for seed in range(sorts):
        order = np.argsort(signatures(grey, seed), kind="stable")
        pairs, differences = _alike_neighbours(edges, order, limits)
        near = pairs[differences < _COPY]
        change = grey[near[:, 0]].astype(np.int16) - grey[near[:, 1]]
        copies.append(near[np.abs(change).max(axis=(1, 2), initial=0) <= _COPY_LEVELS])
        alike.append(pairs)
    return np.concatenate(copies), np.unique(np.sort(np.concatenate(alike)), axis=0)


def _standardised(grey: np.ndarray, ramp: np.ndarray) -> np.ndarray:
    """Each thumbnail at one brightness and contrast, turned so that it best follows `ramp`."""
    levels = grey - grey.mean(axis=(1, 2), keepdims=True, dtype=np.float32)
    levels *= 50 / levels.std(axis=(1, 2), keepdims=True).clip(1)
    down, across = (levels.sum(axis) @ ramp for axis in (2, 1))
    grey, steep = (levels + 128).clip(0, 255).astype(np.uint8), abs(down) > abs(across)
    grey[down < 0] = grey[down < 0, ::-1]
    grey[across < 0] = grey[across < 0, :, ::-1]
    grey[steep] = grey[steep].swapaxes(1, 2)
    return grey


def _namesakes(names: Sequence[str]) -> np.ndarray:
    """Link each image to one whose numbered name it has, with words after or before it."""
    stems = list(map(photo_name, names))
    numbered = (i for i, stem in enumerate(stems) if re.search(r"\d", stem))
    originals = {stems[index]: index for index in sorted(numbered, key=lambda i: -len(names[i]))}
    pairs = []
    for index, stem in enumerate(stems):
        cuts = [match.start() for match in re.finditer(r"[\W_]", stem)]
        # A bare number at the end is a place in a series, and not another image's name.
        ends = [stem[cut + 1 :] for cut in cuts if stem[cut + 1 : cut + 2].isalpha()]
        parts = [stem[:cut] for cut in cuts] + ends + [stem] * (".rf." in names[index])
        pairs += [(originals[part], index) for part in parts if part in originals][:1]
    return np.array(pairs, dtype=np.int64).reshape(-1, 2)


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
    cells = (fact.thumbnail if fact else bytes(THUMBNAIL**2) for fact in facts)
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


def _alike_neighbours(
    edges: np.ndarray, order: np.ndarray, limits: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The pairs near each other in `order` that differ by under both their `limits`, and how much.

    The difference of a and b is |a - b|^2 / (|a|^2 + |b|^2), so blank images match nothing.
    """
    pairs, differences = [np.empty((0, 2), dtype=np.int64)], [np.empty(0)]
    for start in range(0, len(order), 4096):
        indices = order[start : start + 4096 + _NEIGHBOURS]
        block = edges[indices].astype(np.float32)
        energy = np.einsum("ij,ij->i", block, block)
        for gap in range(1, _NEIGHBOURS + 1):
            limit = np.minimum(limits[indices[:-gap]], limits[indices[gap:]])
            total = energy[:-gap] + energy[gap:]
            difference = total - 2 * np.einsum("ij,ij->i", block[:-gap], block[gap:])
            alike = difference < limit * total
            pairs.append(np.column_stack([indices[:-gap], indices[gap:]])[alike])
            differences.append(difference[alike] / total[alike])
    return np.concatenate(pairs), np.concatenate(differences)


def _equal(keys: Sequence[Hashable]) -> np.ndarray:
    """Link each image to the first with its key. None matches nothing."""
    first: dict[Hashable, int] = {}
    pairs = [(first.setdefault(key, i), i) for i, key in enumerate(keys) if key is not None]
    return np.array([(a, b) for a, b in pairs if a != b], dtype=np.int64).reshape(-1, 2)
