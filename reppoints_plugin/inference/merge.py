"""Merging what several views of one image found: scales and flips vote, and tiles are joined."""

from collections.abc import Callable, Sequence
from itertools import accumulate

import numpy as np
from pycocotools import mask

from ..data.tiles import OVERLAP, clip_to

# The detections of one view: the arrays of `Detections`, by name.
Found = dict[str, np.ndarray]

_SAME_IOU = 0.5  # from here on, two tiles' boxes are of one object
_MARGIN = OVERLAP / 8  # a box that ends this share of a tile from its edge may be cut by it


def select(found: Found, index: np.ndarray) -> Found:
    """Pick detections by a mask or by their indices."""
    return {name: values[index] for name, values in found.items()}


def vote(
    found: Found,
    views: Sequence[Found],
    iou_thr: float,
    to_boxes: Callable[[np.ndarray], np.ndarray],
    size: tuple[int, int],
) -> Found:
    """Give what NMS kept of the views' candidates the mean score and box of the views' votes.

    A view votes with its best candidate among those that the detection suppressed, or with 0.
    NMS alone would keep the most confident view, which is often one at a misleading scale.
    `size` is the image's (width, height).
    """
    own = to_boxes(found["points"])
    total, weighted = np.zeros_like(found["scores"]), np.zeros_like(own)
    for view in (view for view in views if len(view["scores"])):
        near = _overlaps(found, view) > iou_thr
        suppressed = near & (near.cumsum(axis=0) == 1)  # by the first detection that is near
        votes = np.where(suppressed, view["scores"], 0)
        scores = votes.max(axis=1)
        total += scores
        weighted += scores[:, None] * to_boxes(view["points"][votes.argmax(axis=1)])
    # An empty box gets no vote, not even its own. Nor may one that only Soft-NMS kept.
    voted = total > 0
    points = found["points"].copy()
    points[voted] = _stretched(points[voted], own[voted], weighted[voted] / total[voted, None])
    boxes = clip_to(to_boxes(points), np.array([0, 0, *size]))
    scores = np.maximum(total, found["scores"]) / len(views)
    return _best_first(found | dict(boxes=boxes, scores=scores, points=points))


def join_tiles(whole: Found, tiles: Sequence[Found], windows: np.ndarray) -> Found:
    """Merge the detections of an image and of its tiles at `windows` (T, 4), each object once.

    A tile's detections are in its own pixels. An object keeps its best score. Its box is that of
    the best view that saw all of it or, if every view cut it, the hull of the pieces.
    """
    side = (windows[0, 2:] - windows[0, :2]).max()
    inner, safe = _interiors(windows, _MARGIN * side), _interiors(windows, 2 * _MARGIN * side)
    neighbours = [_neighbours(windows, window) for window in windows]
    views = []
    for i, tile in enumerate(tiles):
        view = _shifted(tile, windows[i, :2])
        cut = ~_inside(view["boxes"], inner[[i]])
        # The next column or row sees more of an object if it has this piece well clear of its edge.
        needless = (cut & _inside(view["boxes"], safe[neighbours[i]])).any(axis=1)
        views.append(select(view | dict(cut=cut[:, 0] | cut[:, 1]), ~needless))
    # What is smaller than the overlap lies whole in some tile, which sees it more sharply.
    sides = whole["boxes"][:, 2:] - whole["boxes"][:, :2]
    large = select(whole, sides.max(axis=1) > OVERLAP * side)
    views.append(large | dict(cut=np.zeros(len(large["scores"]), bool)))

    areas = [*windows, np.array([0, 0, *windows[-1, 2:]])]
    starts = [0, *accumulate(len(view["scores"]) for view in views)]
    links = [
        (starts[i] + a, starts[j] + b)
        for i, near in enumerate(neighbours)
        for j in [*near[near > i], len(tiles)]
        for a, b in _matches(views[i], areas[i], views[j], areas[j])
    ]
    found = {name: np.concatenate([view[name] for view in views]) for name in views[0]}
    kept = np.ones(starts[-1], bool)
    for group in _groups(links):
        kept[group] = False
        kept[_fuse(found, np.array(group))] = True
    del found["cut"]
    return _best_first(select(found, kept))


def _matches(
    first: Found, first_window: np.ndarray, second: Found, second_window: np.ndarray
) -> list[tuple[int, int]]:
    """Pair the detections of two views that are each other's best match."""
    if not (len(first["scores"]) and len(second["scores"])):
        return []
    # A piece is compared with as much of the other box as its tile could have seen.
    pieces = _overlaps(
        first | dict(boxes=clip_to(first["boxes"], second_window)),
        second | dict(boxes=clip_to(second["boxes"], first_window)),
    )
    iou = np.where(first["cut"][:, None] | second["cut"], pieces, _overlaps(first, second))
    affinity = np.where(iou > _SAME_IOU, iou * first["scores"][:, None] * second["scores"], 0)
    best, best_back = affinity.argmax(axis=1), affinity.argmax(axis=0)
    return [(a, b) for a, b in enumerate(best) if affinity[a, b] > 0 and best_back[b] == a]


def _groups(links: Sequence[tuple[int, int]]) -> list[list[int]]:
    """The connected components of a graph. SciPy's would double an ONNX model's start-up."""
    group_of: dict[int, list[int]] = {}
    for a, b in links:
        first, second = group_of.setdefault(a, [a]), group_of.setdefault(b, [b])
        if first is not second:
            first += second
            group_of.update(dict.fromkeys(second, first))
    return [group for member, group in group_of.items() if member == group[0]]


def _fuse(found: Found, group: np.ndarray) -> int:
    """Make one detection of `group` stand for the object, in place, and give its index."""
    best_score = found["scores"][group].max()
    group = group[found["scores"][group] >= best_score / 2]  # a faint match does not shape the box
    leader = max(group, key=lambda i: (not found["cut"][i], found["scores"][i]))
    if found["cut"][leader]:
        pieces = found["boxes"][group]
        hull = np.concatenate([pieces[:, :2].min(axis=0), pieces[:, 2:].max(axis=0)])
        row = [leader]
        found["points"][row] = _stretched(found["points"][row], found["boxes"][row], hull[None])
        found["boxes"][row] = hull
    found["scores"][leader] = best_score
    return leader


def _interiors(windows: np.ndarray, margin: float) -> np.ndarray:
    """Shrink the tiles by `margin`, but not at the image's border, where nothing is cut."""
    on_border = windows == [0, 0, *windows[-1, 2:]]
    return windows + np.where(on_border, -np.inf, margin) * [1, 1, -1, -1]


def _inside(boxes: np.ndarray, areas: np.ndarray) -> np.ndarray:
    """Whether boxes (N, 4) lie within any of `areas` (A, 4), along x and along y: (N, 2)."""
    within = (boxes[:, None, :2] >= areas[:, :2]) & (boxes[:, None, 2:] <= areas[:, 2:])
    return np.logical_or.reduce(within, axis=1)


def _neighbours(windows: np.ndarray, window: np.ndarray) -> np.ndarray:
    """The indices of those `windows` that overlap `window`."""
    overlap = (windows[:, :2] < window[2:]) & (windows[:, 2:] > window[:2])
    return np.flatnonzero(overlap.all(axis=1))


def _overlaps(first: Found, second: Found) -> np.ndarray:
    """The IoU (N, M) of every two detections of one class, and 0 for the others."""
    corners = first["boxes"], second["boxes"]
    xywh = [np.hstack([box[:, :2], box[:, 2:] - box[:, :2]]).astype(float) for box in corners]
    iou = mask.iou(*xywh, np.zeros(len(xywh[1]), np.uint8))
    return np.where(first["labels"][:, None] == second["labels"], iou, 0)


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
    relative = (points - old[:, None, :2]) / (old[:, None, 2:] - old[:, None, :2]).clip(min=1e-6)
    return new[:, None, :2] + relative * (new[:, None, 2:] - new[:, None, :2])


def _best_first(found: Found) -> Found:
    return select(found, np.argsort(-found["scores"], kind="stable"))
