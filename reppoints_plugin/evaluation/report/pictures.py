"""A small crop around one error, and the shapes that the page draws over it."""

import base64
import io
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from PIL import Image

from ... import geometry
from ...data.annotations import Annotations
from ...data.images import read_image
from ...errors import UserError
from ..matching import Matches
from .errors import Error

_SIZE = np.array([400, 300])  # the most pixels of a crop
_CONTEXT = 1.7  # how much wider than the boxes the view is
_MIN_VIEW_WIDTH = 96
_MAX_OTHER_LABELS = 50


class Picture(NamedTuple):
    """All positions are in pixels of the original image."""

    view: np.ndarray  # x, y, width, height
    jpeg: str  # in base64; empty when the image cannot be read
    crop: np.ndarray  # x1, y1, x2, y2 of the JPEG
    outlines: dict[str, np.ndarray]  # by CSS class: (N, 4, 2) corners
    points: np.ndarray  # (K, 2)


def picture(data: Annotations, matches: Matches, error: Error) -> Picture:
    """Frame the error's detection and object, with some of what is around them."""
    found, objects = matches.found, matches.objects
    # Each has one row, or none for -1.
    det_inds, gt_inds = ([i] if i >= 0 else [] for i in (error.det_ind, error.gt_ind))
    detection, label = map(geometry.to_corners, (found.boxes[det_inds], objects.boxes[gt_inds]))
    image, image_size, content = None, np.full(2, np.inf), io.BytesIO()
    with suppress(UserError):  # If the file was removed after it was scored, the page says so.
        image = Image.fromarray(read_image(data.paths[error.image], data.images[error.image].size))
        image_size = np.array(image.size)
    corners = np.vstack([detection, label]).reshape(-1, 2).clip(0, image_size)
    low, high = corners.min(axis=0), corners.max(axis=0)
    zoom = max(((high - low) / _SIZE).max() * _CONTEXT, _MIN_VIEW_WIDTH / _SIZE[0])
    view = _SIZE * min(zoom, (image_size / _SIZE).max())
    # The view stays inside the image. Where it is larger, the image is centred in it.
    spare = image_size - view
    origin = np.where(spare > 0, ((low + high - view) / 2).clip(0, spare), spare / 2)
    crop = np.append(np.floor(origin).clip(min=0), np.ceil(origin + view).clip(max=image_size))
    if image is not None:
        image = image.crop(crop.tolist())
        image.thumbnail(_SIZE.tolist())
        image.save(content, "JPEG", quality=82)

    others = np.setdiff1d(np.flatnonzero(objects.images == error.image), gt_inds)
    in_view = others[geometry.intersections(objects.boxes[others], crop) > 0][:_MAX_OTHER_LABELS]
    other = geometry.to_corners(objects.boxes[in_view])
    outlines = dict(other=other, label=label, detection=detection)
    points = found.points[det_inds].reshape(-1, 2)
    jpeg = base64.b64encode(content.getvalue()).decode()
    return Picture(
        np.append(origin, view), jpeg, crop, outlines, points[np.isfinite(points).all(1)]
    )
