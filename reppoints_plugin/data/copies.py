"""Finds duplicates of a photo, and neighbouring frames of a video.

Two thumbnails are compared by their edges, which are the differences between neighbouring pixels.
The thumbnails' difference is 1 minus the cosine similarity of their edges. It is 0 for duplicates,
even at another brightness, and near 1 for unrelated images.
"""

import os
import re
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .paths import stem_of
from .verify import THUMBNAIL, ImageFacts

SKETCH = 16  # the length of the short vector that represents a thumbnail in the search
_ROBOFLOW = re.compile(r"(.+?)(?:_(?:jpe?g|png|bmp|webp|tiff?))?\.rf\.[0-9a-z].*", re.IGNORECASE)
_LABEL_STUDIO = re.compile(r"^(?!\d{8})[0-9a-f]{8}-")  # put before each upload's name; not a date
# The largest differences of copies, of frames under any names, and of frames in a numbered series.
_COPY, _FRAME, _NUMBERED_FRAME = 0.02, 0.15, 0.6
_COPY_LEVELS = 12  # Recompressing changes no pixel of a thumbnail so much, but another object does.
_FRAME_COLOURS = 0.15  # the share by which a colour's contrast may change between frames
# Objects on a plain background are often similar by chance, so their limits are tighter.
_PLAIN = 3
_NEIGHBOURS = 4


class Links(NamedTuple):
    """Pairs of indices, each (N, 2), enough to connect every group."""

    identical: np.ndarray  # the same pixels, or Roboflow's variants of one photo
    copies: np.ndarray  # those, and nearly the same pixels, also mirrored, rotated or brightened
    variants: np.ndarray  # one named after the other, as IMG_1_crop is after IMG_1
    frames: np.ndarray  # very similar, or similar and next to each other in a numbered series


def find_links(names: Sequence[str], facts: Sequence[ImageFacts | None]) -> Links:
    """Link the images with these paths and facts."""
    from scipy.spatial import KDTree

    keys = [fact and fact.digest for fact in facts], list(map(roboflow_source, names))
    identical = np.concatenate([_equal(each) for each in keys])
    grey, contrast = appearances(facts)
    tree, copies, frames = KDTree(sketches(grey)), [identical], []
    for index, turned in enumerate(orientations(grey)):
        # The distance is sqrt(2 * difference). The factor 1.5 allows for the projection's error.
        reach = 1.5 * np.sqrt(2 * (_COPY if index else _FRAME))
        near = tree.query(sketches(turned), 2 * _NEIGHBOURS, eps=3, distance_upper_bound=reach)[1]
        pairs = np.column_stack([np.indices(near.shape)[0].ravel(), near.ravel()])
        pairs = pairs[(pairs[:, 1] < len(grey)) & (pairs[:, 0] != pairs[:, 1])]
        are_copies, difference = _compare(turned, grey, contrast, pairs)
        copies.append(pairs[are_copies])
        if not index:
            frames.append(pairs[difference < _FRAME])

    pairs = _numbered_neighbours(names)
    numbered = pairs[_compare(grey, grey, contrast, pairs)[1] < _NUMBERED_FRAME]
    # Names must not join two videos. For example, frame_7_night is not a variant of frame_7.
    variants = _named_after_another(names)
    variants = variants[~np.isin(variants, numbered).all(axis=1)]
    return Links(identical, np.concatenate(copies), variants, np.concatenate([numbered, *frames]))


def group(count: int, *links: np.ndarray) -> np.ndarray:
    """For each of `count` images, the number of the group that `links` put it in."""
    from scipy.sparse import coo_matrix, csgraph

    first, second = np.concatenate(links).T
    graph = coo_matrix((np.ones(len(first)), (first, second)), shape=(count, count))
    return csgraph.connected_components(graph, directed=False)[1]


def appearances(facts: Sequence[ImageFacts | None]) -> tuple[np.ndarray, np.ndarray]:
    """Grey thumbnails, and (N, 3) logs of each colour's contrast. Unreadable images are black."""
    pixels = b"".join(fact.thumbnail if fact else bytes(THUMBNAIL**2) for fact in facts)
    contrast = np.reshape([fact.contrast if fact else (0, 0, 0) for fact in facts], (-1, 3))
    grey = np.frombuffer(pixels, dtype=np.uint8).reshape(-1, THUMBNAIL, THUMBNAIL)
    return grey, np.log(contrast + 4)  # The offset hides the noise of a channel with no contrast.


def orientations(grey: np.ndarray) -> Iterator[np.ndarray]:
    """The thumbnails as they are, and then in the seven other rotations and mirror images."""
    for side in (grey, grey.swapaxes(1, 2)):
        yield from (side, side[:, ::-1], side[:, :, ::-1], side[:, ::-1, ::-1])


def sketches(grey: np.ndarray) -> np.ndarray:
    """(N, SKETCH) random projections of the edges, which roughly keep their distances."""
    # RandomState's stream never changes, which the fingerprints in checkpoints rely on.
    weights = np.random.RandomState(0).standard_normal((2 * THUMBNAIL * (THUMBNAIL - 1), SKETCH))
    weights = (weights / np.sqrt(SKETCH)).astype(np.float32)
    return np.concatenate([_edges(block) @ weights for block in _blocks(grey)])


def _edges(grey: np.ndarray) -> np.ndarray:
    """One vector of length 1 for each thumbnail. That of a blank image is 0."""
    levels = grey.astype(np.float32)
    steps = (np.diff(levels, axis=axis).reshape(-1, THUMBNAIL * (THUMBNAIL - 1)) for axis in (1, 2))
    edges = np.hstack(list(steps))
    return edges / np.linalg.norm(edges, axis=1, keepdims=True).clip(1)


def _compare(
    first: np.ndarray, second: np.ndarray, contrast: np.ndarray, pairs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each pair, whether it is a duplicate, and its difference. Other colours give infinity."""
    are_copies, differences = [], []
    for block in _blocks(pairs):
        both = np.stack([first[block[:, 0]], second[block[:, 1]]]).astype(np.float32)
        edges = np.stack([_edges(side) for side in both])
        difference = 1 - edges.prod(axis=0).sum(axis=1)
        steps = np.abs(edges)
        flat_share = (steps < 0.4 * steps.mean(axis=2, keepdims=True)).mean(axis=2)
        is_plain = flat_share.max(axis=0) > 0.5
        strictness = np.where(is_plain, _PLAIN, 1)
        same_colours = strictness * np.ptp(contrast[block], axis=1).max(axis=1) < _FRAME_COLOURS
        differences.append(np.where(same_colours, strictness * difference, np.inf))

        # The pixels are compared at equal brightness and contrast.
        spread = both.std(axis=(2, 3), keepdims=True).clip(1)
        both = (both - both.mean(axis=(2, 3), keepdims=True)) * (spread.min(axis=0) / spread)
        same_pixels = np.abs(both[0] - both[1]).max(axis=(1, 2)) <= _COPY_LEVELS
        are_copies.append((difference < _COPY) & same_pixels & (same_colours | ~is_plain))
    return np.concatenate(are_copies), np.concatenate(differences)


def _blocks(rows: np.ndarray) -> list[np.ndarray]:
    return np.array_split(rows, len(rows) // 2048 + 1)  # to bound the memory


def _numbered_neighbours(names: Sequence[str]) -> np.ndarray:
    """The pairs that are at most a few places apart in one numbered series."""
    keys = list(map(series_key, names))
    order = sorted(range(len(names)), key=keys.__getitem__)
    near = (zip(order, order[gap:], strict=False) for gap in range(1, _NEIGHBOURS + 1))
    return _pairs([(a, b) for pairs in near for a, b in pairs if keys[a][0] == keys[b][0]])


def _named_after_another(names: Sequence[str]) -> np.ndarray:
    """Link images such as IMG_7_crop or aug_IMG_7 to the numbered image IMG_7."""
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
    return _pairs(pairs)


def _equal(keys: Sequence[Hashable]) -> np.ndarray:
    """Link each image to the first with its key. None matches nothing."""
    first: dict[Hashable, int] = {}
    return _pairs([(first.setdefault(key, i), i) for i, key in enumerate(keys) if key is not None])


def _pairs(pairs: list[tuple[int, int]]) -> np.ndarray:
    return np.array([(a, b) for a, b in pairs if a != b], dtype=np.int64).reshape(-1, 2)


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
