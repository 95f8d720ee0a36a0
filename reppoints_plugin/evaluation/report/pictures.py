"""A small crop around one error, and the shapes that the page draws over it."""

import base64
import io
from typing import NamedTuple

import numpy as np
from PIL import Image

from ... import geometry
from ...data.annotations import Annotations
from ...data.images import read_image
from ...errors import UserError
from ..matching import Matches
from .galleries import Example

SIZE = np.array([400, 300])  # of a picture, in the page's units and at most in pixels
_CONTEXT = 1.7  # how much wider than the boxes the view is
_MIN_VIEW_WIDTH = 96
_MAX_OTHER_LABELS = 50


class Picture(NamedTuple):
    """Places are in a frame of `SIZE`."""

    jpeg: str  # in base64; empty when the image cannot be read
    jpeg_place: list[float]  # x, y, width, height
    outlines: list[tuple[str, list[float]]]  # the CSS class of each box, and its four corners
    points: list[list[float]]


def picture(example: Example, data: Annotations, path: str | None, matches: Matches) -> Picture:
    """Frame the example's detection and object, with some of what is around them."""
    found, objects = matches.found, matches.objects
    # Each has one row, or none for -1.
    det_inds, gt_inds = ([i] if i >= 0 else [] for i in (example.det_ind, example.gt_ind))
    detection, label = map(geometry.to_corners, (found.boxes[det_inds], objects.boxes[gt_inds]))
    corners = np.vstack([detection, label]).reshape(-1, 2)
    pixels = _read(path, data.images[example.image].size)
    image_size = np.full(2, np.inf) if pixels is None else np.array(pixels.shape[1::-1])
    origin, view = _view(corners.clip(0, image_size), image_size)

    def framed(points: np.ndarray) -> np.ndarray:
        return ((points.reshape(-1, 2) - origin) * SIZE / view).round(1)

    others = np.arange(*objects.images.searchsorted([example.image, example.image + 1]))
    boxes = objects.boxes[others[others != example.gt_ind]]
    in_view = geometry.intersections(boxes, np.append(origin, origin + view)) > 0
    other = geometry.to_corners(boxes[in_view][:_MAX_OTHER_LABELS])
    drawn = dict(other=other, label=label, detection=detection)
    crop = np.append(np.floor(origin).clip(min=0), np.ceil(origin + view).clip(max=image_size))
    (start, end), points = framed(crop), framed(found.points[det_inds])
    return Picture(
        jpeg="" if pixels is None else _jpeg(pixels, *crop.astype(int)),
        jpeg_place=np.append(start, end - start).round(1).tolist(),
        outlines=[(kind, framed(box).ravel().tolist()) for kind in drawn for box in drawn[kind]],
        points=points[np.isfinite(points).all(axis=1)].tolist(),
    )


def _read(path: str | None, stated_size: tuple[int, int] | None) -> np.ndarray | None:
    try:
        return read_image(path, stated_size) if path else None
    except UserError:  # The file was removed after it was scored. The page says so.
        return None


def _view(corners: np.ndarray, image_size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The origin and size of a view of `corners`, kept within the image where it fits."""
    low, high = corners.min(axis=0), corners.max(axis=0)
    zoom = max(((high - low) / SIZE).max() * _CONTEXT, _MIN_VIEW_WIDTH / SIZE[0])
    view = SIZE * min(zoom, (image_size / SIZE).max())
    spare = image_size - view
    return np.where(spare > 0, ((low + high - view) / 2).clip(0, spare), spare / 2), view


def _jpeg(pixels: np.ndarray, left: int, top: int, right: int, bottom: int) -> str:
    image = Image.fromarray(pixels[top:bottom, left:right])
    image.thumbnail(SIZE.tolist())
    content = io.BytesIO()
    image.save(content, "JPEG", quality=82)
    return base64.b64encode(content.getvalue()).decode()
