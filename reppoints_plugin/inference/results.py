"""One image's detections as NumPy arrays, with methods to select, draw and save them."""

import io
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, overload

import numpy as np
import yaml
from PIL import Image

from ..errors import UserError
from .drawing import draw

_NOTEBOOK_SIDE = 2000
ROW_FIELDS = ("boxes", "scores", "labels", "points", "initial_points", "cells", "corners")


class Names(list[str]):
    """A list of class names. Comparing it with one name gives a mask, as an array does."""

    def __eq__(self, other: object) -> Any:
        return np.array(self, str) == other if isinstance(other, str) else super().__eq__(other)

    def __ne__(self, other: object) -> Any:
        return np.array(self, str) != other if isinstance(other, str) else super().__ne__(other)


# PyYAML looks at the exact type. It would refuse the names or write them as a Python object.
for _dumper in (yaml.SafeDumper, yaml.Dumper):
    yaml.add_representer(Names, yaml.SafeDumper.represent_list, _dumper)


@dataclass(frozen=True, eq=False)
class Detection:
    """One row of `Detections`."""

    name: str
    label: int
    score: float
    box: np.ndarray  # (4,)
    points: np.ndarray  # (K, 2)
    corners: np.ndarray | None = None  # (4, 2)


@dataclass(frozen=True, eq=False, repr=False)
class Detections:
    """N detections of K points each, best first. Positions are (x, y), in the image's pixels.

    An integer index, or a step of a loop, gives one `Detection`. A slice, a mask or a list of
    indices gives `Detections` of the same image.
    """

    boxes: np.ndarray  # (N, 4): x1, y1, x2, y2, clipped to the image; upright for every model
    scores: np.ndarray  # (N,)
    labels: np.ndarray  # (N,): indices into `classes`
    points: np.ndarray  # (N, K, 2): the refined points, not clipped
    initial_points: np.ndarray | None  # (N, K, 2); None from an ONNX file without them
    cells: np.ndarray | None  # (N, 2): the location that made each detection
    classes: tuple[str, ...]
    image: np.ndarray  # (H, W, 3): RGB, uint8
    corners: np.ndarray | None = None  # (N, 4, 2): an oriented model's rectangles, not clipped
    limit_reached: bool = False  # whether `max_det` may have removed some, also in a tile
    frame: int | None = None  # the frame's number in its video or stream, counted from 0
    time: float | None = None  # seconds since frame 0

    @property
    def names(self) -> Names:
        """The class name of each detection. `found[found.names == "fish"]` selects one class."""
        return Names(self.classes[label] for label in self.labels)

    def draw(self, *, points: bool = True, trace: bool = False) -> Image.Image:
        """Draw the detections. `trace` adds each one's cell and initial points, joined by lines."""
        initial_points, cells = self._trace() if trace else (None, None)
        return draw(
            self.image,
            self.boxes if self.corners is None else self.corners,
            self.labels,
            self.classes,
            self.scores,
            self.points if points else None,
            initial_points,
            cells,
        )

    def to_dict(self, *, trace: bool = False) -> dict[str, Any]:
        """Plain data for JSON: the image's size and the detections, to a hundredth of a pixel."""
        columns = {
            "label": self.names,
            "score": _rounded(self.scores, 4),
            "box": _rounded(self.boxes, 2),
            "points": _rounded(self.points, 2),
        }
        if self.corners is not None:
            columns["corners"] = _rounded(self.corners, 2)
        if trace:
            initial_points, cells = self._trace()
            columns["initial_points"] = _rounded(initial_points, 2)
            columns["cell"] = _rounded(cells, 2)
        height, width = self.image.shape[:2]
        rows = [{key: column[i] for key, column in columns.items()} for i in range(len(self))]
        record = dict(frame=self.frame, time=self.time and round(self.time, 3))
        known = {key: value for key, value in record.items() if value is not None}
        return known | {"width": width, "height": height, "detections": rows}

    def _trace(self) -> tuple[np.ndarray, np.ndarray]:
        if self.initial_points is None or self.cells is None:
            raise UserError(
                "This model gives no cells or initial points to trace. If it is an ONNX file from "
                "an earlier release, export it again from its checkpoint."
            )
        return self.initial_points, self.cells

    def __len__(self) -> int:
        return len(self.scores)

    @overload
    def __getitem__(self, index: int | np.integer) -> Detection: ...
    @overload
    def __getitem__(self, index: slice | list[int] | np.ndarray) -> "Detections": ...
    def __getitem__(self, index: Any) -> "Detection | Detections":
        rows = np.arange(len(self))[index]
        if rows.ndim == 0:
            label, score = int(self.labels[rows]), float(self.scores[rows])
            corners = None if self.corners is None else self.corners[rows]
            box, points = self.boxes[rows], self.points[rows]
            return Detection(self.classes[label], label, score, box, points, corners)
        if rows.ndim > 1:
            raise IndexError("Detections take one integer, slice, mask or list of indices.")
        columns = {name: getattr(self, name) for name in ROW_FIELDS}
        return replace(self, **{k: v[rows] for k, v in columns.items() if v is not None})

    def __iter__(self) -> Iterator[Detection]:
        return (self[i] for i in range(len(self)))

    def __repr__(self) -> str:
        height, width = self.image.shape[:2]
        counts = ", ".join(f"{count} {name}" for name, count in Counter(self.names).most_common())
        return f"<Detections in {width}x{height}: {counts or 'none'}>"

    def _repr_png_(self) -> bytes:
        picture = self.draw()
        # A notebook stores what it shows, and a whole photograph as PNG takes tens of megabytes.
        picture.thumbnail((_NOTEBOOK_SIDE, _NOTEBOOK_SIDE))
        png = io.BytesIO()
        picture.save(png, "PNG")
        return png.getvalue()


def _rounded(values: np.ndarray, decimals: int) -> list[Any]:
    # In float32, 0.1 would be written as 0.10000000149011612.
    return values.astype(float).round(decimals).tolist()
