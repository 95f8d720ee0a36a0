"""Labels and detections for the scoring tests."""

import numpy as np

from reppoints_plugin import geometry
from reppoints_plugin.data.annotations import Objects
from reppoints_plugin.evaluation.matching import ScoredBoxes, match
from reppoints_plugin.evaluation.tide import Kind


def matched(objects, detections, classes=3, cap=100, angle=None):
    """From rows of (image, label, box[, crowd]) and of (image, label, box, score).

    With an `angle`, the whole scene is rotated, which makes its boxes oriented.
    """
    objects = sorted(objects, key=lambda row: row[0])
    images, labels, boxes = _columns(objects)
    crowd = np.array([len(row) > 3 for row in objects], dtype=bool)
    scores = np.array([row[3] for row in detections], dtype=float)
    found = ScoredBoxes(*_columns(detections), scores, np.empty((len(scores), 0, 2)))
    if angle is not None:
        boxes, found = rotated(boxes, angle), found._replace(boxes=rotated(found.boxes, angle))
    return match(Objects(images, labels, boxes, geometry.areas(boxes), crowd), found, classes, cap)


def rotated(boxes, angle):
    """Turn upright boxes (N, 4) about the origin, by one angle or each by its own: (N, 8)."""
    corners = geometry.to_corners(boxes) @ [1, 1j] * np.exp(1j * np.reshape(angle, (-1, 1)))
    return np.stack([corners.real, corners.imag], axis=-1).reshape(-1, 8)


def _columns(rows):
    images, labels = (np.array([row[i] for row in rows], dtype=int) for i in range(2))
    return images, labels, np.array([row[2] for row in rows], dtype=float).reshape(-1, 4)


def awkward(seed, images=6, classes=4):
    """Boxes on a coarse grid, so that IoUs and areas tie with each other and with their limits."""
    rng = np.random.default_rng(seed)

    def boxes(count):
        starts = 16.0 * rng.integers(0, 4, (count, 2))
        return np.hstack([starts, starts + 16 * rng.integers(1, 9, (count, 2))])

    count = rng.integers(1, 60)
    corners = boxes(count)
    objects = Objects(
        images=np.sort(rng.integers(images - 1, size=count)),  # The last image has none,
        labels=rng.integers(classes - 1, size=count),  # nor has the last class.
        boxes=corners,
        areas=geometry.areas(corners) * rng.choice([1, 1, 0.5], count),
        crowd=(rng.random(count) < 0.15) & (np.arange(count) > 0),
    )
    copies, strays = objects.take(rng.integers(count, size=2 * count)), rng.integers(1, 150)
    shifts = rng.choice([0, 0, 0, 16, -16], (2 * count, 4)) + seed % 2 * rng.normal(
        size=(2 * count, 4)
    )
    found = ScoredBoxes(
        images=np.append(copies.images, rng.integers(images, size=strays)),
        labels=np.append(copies.labels, rng.integers(classes, size=strays)),
        boxes=np.vstack([copies.boxes + shifts, boxes(strays)]),
        scores=rng.random(2 * count + strays).round(rng.choice([1, 9])),
        points=np.empty((2 * count + strays, 0, 2)),
    )
    return objects, found.take(found.images.argsort(kind="stable"))


def planted(seed, images=5, classes=3):
    """Rows for `matched`, with one known case to a 100-pixel cell, and each kind's count."""
    rng = np.random.default_rng(seed)
    counts = dict(zip(Kind, (rng.permutation(6) + rng.integers(1, 6)).tolist(), strict=True))
    cases = [None] * 20 + [kind for kind in Kind for _ in range(counts[kind])]
    objects, detections = [], []
    for cell, kind in zip(rng.permutation(25 * images), cases, strict=False):
        image, row, column = np.unravel_index(cell, (images, 5, 5))
        box = np.tile([100 * column, 100 * row], 2) + np.array([10, 20, 50, 80])
        shifted = box + np.array([20, 0, 20, 0])  # IoU 1/3
        label = rng.integers(classes)
        other = (label + 1) % classes
        guesses = {
            None: [(label, box)],
            Kind.WRONG_CLASS: [(other, box)],
            Kind.POOR_BOX: [(label, shifted)],
            Kind.WRONG_CLASS_AND_BOX: [(label, box), (other, shifted)],
            Kind.DUPLICATE: [(label, box), (label, box + 2)],
            Kind.BACKGROUND: [(label, box)],
            Kind.MISSED: [],
        }[kind]
        if kind != Kind.BACKGROUND:
            objects.append((int(image), int(label), box.tolist()))
        detections += [(int(image), int(c), b.tolist(), rng.uniform(0.1, 1)) for c, b in guesses]
    return objects, detections, counts
