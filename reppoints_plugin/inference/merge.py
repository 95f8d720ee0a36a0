"""Merging the detections of several views of one image: its scales and flips, or its tiles."""

from collections.abc import Callable, Sequence

import numpy as np

from .. import geometry
from ..data.tiles import OVERLAP

# The detections of one view: the arrays of `Detections`, by name.
Found = dict[str, np.ndarray]

_OUTWARDS = np.array([-1, -1, 1, 1])  # the direction in which each side of a box faces
_SAME_IOU = 0.5  # above this, two tiles' boxes are of one object
_MARGIN = OVERLAP / 8  # a box within this fraction of a tile from the tile's edge may be cut
_PART_SHARE = 0.8  # a piece with this fraction of its area inside a whole object is part of it
_WEAK = 0.5  # a detection with less than this fraction of another's score does not change it


def select(found: Found, index: np.ndarray) -> Found:
    """Pick detections by a mask or by their indices."""
    return {name: values[index] for name, values in found.items()}


def exact_boxes(found: Found) -> np.ndarray:
    """The rectangles (N, 8) of an oriented model, or else the upright boxes (N, 4)."""
    return found["corners"].reshape(-1, geometry.ORIENTED) if "corners" in found else found["boxes"]


def vote(
    found: Found,
    views: Sequence[Found],
    iou_thr: float,
    to_boxes: Callable[[np.ndarray], np.ndarray],
    size: tuple[int, int],
) -> Found:
    """Replace the score and box of each detection that NMS kept by the mean over all views.

    Each view votes with its best candidate that the detection suppressed, or with a score of 0.
    NMS alone would keep the most confident view, which is often one at a misleading scale.
    `size` is the image's (width, height).
    """
    own = to_boxes(found["points"])
    total, weighted = np.zeros_like(found["scores"]), np.zeros_like(own)
    for view in (view for view in views if len(view["scores"])):
        near = _same_class_iou(found, view) > iou_thr
        suppressed = near & (near.cumsum(axis=0) == 1)  # by the first detection that is near
        votes = np.where(suppressed, view["scores"], 0)
        scores = votes.max(axis=1)
        total += scores
        weighted += scores[:, None] * _aligned(to_boxes(view["points"][votes.argmax(axis=1)]), own)
    # An empty box gets no vote. A box that only Soft-NMS kept may also get none.
    voted = total > 0
    points = found["points"].copy()
    points[voted] = _stretched(points[voted], own[voted], weighted[voted] / total[voted, None])
    scores = np.maximum(total, found["scores"]) / len(views)
    merged = found | dict(scores=scores, points=points)
    return _best_first(_with_boxes(merged, to_boxes(points), np.array([0, 0, *size])))


def join_tiles(whole: Found, tiles: Sequence[Found], windows: np.ndarray) -> Found:
    """Merge the detections of an image and of its tiles at `windows` (T, 4), without duplicates.

    A tile's detections are in its own pixels. An object keeps its best score. Its box is that of
    the best view that saw all of it or, if every view cut it, the smallest box around the pieces.
    """
    side = (windows[0, 2:] - windows[0, :2]).max()
    margin = _MARGIN * side
    # Nothing is cut at the image's border, so a tile has no edge there. The whole image is last.
    windows = np.vstack([windows, [0, 0, *windows[-1, 2:]]])
    edges = np.where(windows == windows[-1], _OUTWARDS * np.inf, windows)
    neighbours = [_overlapping(windows, window) for window in windows[:-1]]
    views = []
    for i, tile in enumerate(tiles):
        view = _shifted(tile, windows[i, :2])
        cut = ~_inside(view["boxes"], edges[[i]], margin)
        # A piece is not needed if a neighbouring tile contains it, far from that tile's edge.
        needless = (cut & _inside(view["boxes"], edges[neighbours[i][:-1]], 2 * margin)).any(axis=1)
        views.append(select(view | dict(cut=cut[:, 0] | cut[:, 1]), ~needless))
    # An object smaller than the overlap is whole in some tile, which has more detail.
    large = (whole["boxes"][:, 2:] - whole["boxes"][:, :2]).max(axis=1) > OVERLAP * side
    views.append(select(whole | dict(cut=np.zeros_like(large)), large))

    counts = [len(view["scores"]) for view in views]
    starts, view_of = np.cumsum([0, *counts]), np.arange(len(views)).repeat(counts)
    links = [
        (starts[i] + a, starts[j] + b)
        for i, near in enumerate(neighbours)
        for j in near[near > i]
        for a, b in _matches(views[i], windows[i], views[j], windows[j])
    ]
    found = {name: np.concatenate([view[name] for view in views]) for name in views[0]}
    kept = np.ones(len(view_of), bool)
    for group in _groups(links, len(view_of)):
        leader = _fuse(found, group)
        kept[group] = group == leader
        # Joined pieces make a whole object, unless they still end at the edge of one of the tiles.
        found["cut"][leader] &= (abs(found["boxes"][leader] - edges[view_of[group]]) < margin).any()
    found, view_of = select(found, kept), view_of[kept]
    found = select(found, ~_parts_of_whole_objects(found, view_of, windows))
    del found["cut"]
    return _best_first(_with_boxes(found, exact_boxes(found), windows[-1]))


def _matches(
    first: Found, first_window: np.ndarray, second: Found, second_window: np.ndarray
) -> list[tuple[int, int]]:
    """Pair the detections of two views that are each other's best match."""
    if not (len(first["scores"]) and len(second["scores"])):
        return []
    # A piece is compared with as much of the other box as both tiles could have seen.
    shared = geometry.clip(first_window, second_window)
    pieces = _same_class_iou(first, second, shared)
    iou = np.where(first["cut"][:, None] | second["cut"], pieces, _same_class_iou(first, second))
    affinity = np.where(iou > _SAME_IOU, iou * first["scores"][:, None] * second["scores"], 0)
    best, best_back = affinity.argmax(axis=1), affinity.argmax(axis=0)
    return [(a, b) for a, b in enumerate(best) if affinity[a, b] > 0 and best_back[b] == a]


def _groups(links: Sequence[tuple[int, int]], count: int) -> list[np.ndarray]:
    """The groups of two or more among `count` detections that `links` connect."""
    # Imported here, as SciPy would double the start-up of an ONNX model that uses no tiles.
    from scipy.sparse import coo_array, csgraph

    first, second = np.array(links, np.int32).reshape(-1, 2).T
    graph = coo_array((np.ones(len(links)), (first, second)), shape=(count, count))
    _, components = csgraph.connected_components(graph, directed=False)
    groups = np.split(components.argsort(kind="stable"), np.bincount(components).cumsum())
    return [group for group in groups if len(group) > 1]


def _fuse(found: Found, group: np.ndarray) -> int:
    """Merge `group` into one of its detections, in place, and give that one's index."""
    best_score = found["scores"][group].max()
    group = group[found["scores"][group] >= _WEAK * best_score]
    leader = max(group, key=lambda i: (not found["cut"][i], found["scores"][i]))
    if found["cut"][leader]:
        pieces, hulls, row = exact_boxes(found)[group], found["boxes"][group], [leader]
        oriented, corners = geometry.is_oriented(pieces), geometry.to_corners(pieces)
        own = geometry.enclose(corners[group == leader], oriented)
        joined = _aligned(geometry.enclose(corners.reshape(-1, 2), oriented)[None], own)
        for name in found.keys() & {"points", "corners"}:
            found[name][row] = _stretched(found[name][row], own, joined)
        found["boxes"][row] = geometry.enclose(hulls.reshape(-1, 2), oriented=False)
    found["scores"][leader] = best_score
    return leader


def _parts_of_whole_objects(found: Found, view_of: np.ndarray, windows: np.ndarray) -> np.ndarray:
    """Which cut detections lie within one that is not cut, whatever the classes of the two.

    A tile that sees only the tip of a star may detect it as a triangle.
    """
    parts = np.zeros(len(view_of), bool)
    whole = select(found, ~found["cut"])
    for view in np.unique(view_of[found["cut"]]):
        rows = np.flatnonzero(found["cut"] & (view_of == view))
        near = select(whole, _overlapping(whole["boxes"], windows[view]))
        shares = geometry.share_inside(exact_boxes(found)[rows, None], exact_boxes(near))
        strong = near["scores"] >= _WEAK * found["scores"][rows, None]
        parts[rows] = (strong & (shares > _PART_SHARE)).any(axis=1)
    return parts


def _inside(boxes: np.ndarray, edges: np.ndarray, margin: float) -> np.ndarray:
    """Whether boxes (N, 4) lie `margin` within any of `edges` (A, 4), along x and y: (N, 2)."""
    clear = (edges - boxes[:, None]) * _OUTWARDS >= margin
    return (clear[..., :2] & clear[..., 2:]).any(axis=1)


def _overlapping(boxes: np.ndarray, window: np.ndarray) -> np.ndarray:
    """The indices of those `boxes` that overlap `window`."""
    return np.flatnonzero(((boxes[:, :2] < window[2:]) & (boxes[:, 2:] > window[:2])).all(axis=1))


def _same_class_iou(first: Found, second: Found, window: np.ndarray | None = None) -> np.ndarray:
    """The IoU (N, M) of detections of one class, or of their parts in `window`; 0 for others."""
    near = geometry.intersections(first["boxes"][:, None], second["boxes"]) > 0
    rows, columns = np.nonzero(near & (first["labels"][:, None] == second["labels"]))
    pairs = np.stack([exact_boxes(first)[rows], exact_boxes(second)[columns]])
    if window is not None:
        pairs = geometry.clip(pairs, window)
    iou = np.zeros(near.shape)
    iou[rows, columns] = geometry.paired_iou(*pairs)
    return iou


def _aligned(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Start each oriented box at the corner that best aligns its sides with `others`."""
    if not geometry.is_oriented(boxes):
        return boxes
    turns = np.stack([np.roll(boxes, shift, axis=1) for shift in (0, 2, 4, 6)])
    first_sides = (turns[..., 2:4] - turns[..., :2]) @ [1, 1j]
    angles = np.angle(first_sides * ((others[:, 2:4] - others[:, :2]) @ [1, -1j]))
    return turns[np.abs(angles).argmin(axis=0), np.arange(len(boxes))]


def _with_boxes(found: Found, boxes: np.ndarray, image: np.ndarray) -> Found:
    corners = dict(corners=geometry.to_corners(boxes)) if geometry.is_oriented(boxes) else {}
    return found | corners | dict(boxes=geometry.clip(geometry.hulls(boxes), image))


def _shifted(found: Found, offset: np.ndarray) -> Found:
    """Move every position by (x, y)."""
    positions = {
        name: (values.reshape(-1, 2) + offset.astype(values.dtype)).reshape(values.shape)
        for name, values in found.items()
        if name not in ("scores", "labels")
    }
    return found | positions


def _stretched(points: np.ndarray, old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """The head's `move_points` for arrays, as an ONNX model runs without torch."""
    return geometry.from_box_frame(geometry.to_box_frame(points, old), new)


def _best_first(found: Found) -> Found:
    return select(found, np.argsort(-found["scores"], kind="stable"))
