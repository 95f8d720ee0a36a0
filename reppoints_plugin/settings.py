"""The settings that decide how a model processes images. Checkpoints and ONNX files store them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .errors import UserError

Size = tuple[int, int]  # the long and the short side that images are resized to fit

FORMAT_VERSION = 2  # of checkpoints and ONNX files
MIN_SIDE, MAX_SIDE, MIN_TILE = 32, 16384, 64
COCO_DETECTIONS = 100  # how many detections of an image COCO scores
CANDIDATES_PER_DETECTION = 10  # from each level of the pyramid, before non-maximum suppression


@dataclass(frozen=True)
class Settings:
    """The settings of a training run, which testing, prediction and export also use."""

    classes: tuple[str, ...] = ()  # in the order of the class layer; empty if they are not known
    oriented: bool = False  # whether its boxes are rotated rectangles
    size: Size | None = None  # None if the test pipeline does not resize to one size
    tile: int | None = None
    flip: bool = True  # whether training flipped its images
    max_detections: int | None = None  # kept and scored in an image; None if no image was crowded
    score_thr: float | None = None  # the threshold with the best F1 in validation

    @classmethod
    def read(cls, path: Path, stored: Mapping[str, Any]) -> "Settings":
        """Take the settings from the plain data of the file at `path`."""
        size, cap, score_thr = map(stored.get, ("size", "max_detections", "score_thr"))
        try:
            return cls(
                classes=tuple(map(str, stored.get("classes") or ())),
                oriented=bool(stored.get("oriented")),
                size=(int(size[0]), int(size[1])) if size else None,
                tile=as_tile(stored.get("tile")),
                flip=bool(stored.get("flip", True)),
                max_detections=int(cap) if cap else None,
                score_thr=None if score_thr is None else as_fraction(score_thr, "score threshold"),
            )
        except (LookupError, TypeError, ValueError) as error:
            raise UserError(f"{path} has damaged settings. Copy the file again.") from error


def require_known_format(path: Path, version: Any) -> None:
    """Refuse a file that a later release wrote."""
    if version not in range(1, FORMAT_VERSION + 1):
        raise UserError(
            f"{path}: the file has format version {version}, but this release reads only up to "
            f"version {FORMAT_VERSION}. Upgrade reppoints-plugin."
        )


def detection_cap(most_objects: int) -> int | None:
    """The limit on detections that this many objects need. None if COCO's limit is enough."""
    return 100 * math.ceil(most_objects * 1.5 / 100) if most_objects > COCO_DETECTIONS else None


def as_size(size: int | Sequence[int]) -> Size:
    """Turn one side, or two in either order, into (long, short)."""
    sides: list[Any] = list(size) if isinstance(size, list | tuple) else [size]
    if len(sides) not in (1, 2) or not all(
        isinstance(side, int) and MIN_SIDE <= side <= MAX_SIDE for side in sides
    ):
        raise UserError(
            f"The size cannot be {size!r}. Give one number, or two for the long and the short "
            f"side. Each must be from {MIN_SIDE} to {MAX_SIDE} pixels."
        )
    return max(sides), min(sides)


def as_tile(tile: int | None) -> int | None:
    """Check the side of a tile. 0 and None both mean no tiles."""
    if tile is not None and not (isinstance(tile, int) and (tile == 0 or tile >= MIN_TILE)):
        raise UserError(
            f"The tile cannot be {tile!r}. Give a tile size of {MIN_TILE} pixels or more, or 0 to "
            "turn tiles off."
        )
    return tile or None


def as_fraction(value: float, name: str) -> float:
    """Check a threshold on scores or on IoU."""
    if not 0 <= value <= 1:
        raise UserError(f"The {name} is {value}. Give a number from 0 to 1.")
    return float(value)


def require_whole(lowest: int, **numbers: Any) -> None:
    """Check that each named number is None, or an integer of at least `lowest`."""
    for name, number in numbers.items():
        # numpy's limit on a seed is far above any other count.
        if number is not None and not (type(number) is int and lowest <= number < 2**32):
            raise UserError(f"{name} cannot be {number!r}. Give a whole number, {lowest} or more.")


def describe_size(size: Size | None, tile: int | None = None) -> str:
    """Text for a summary, such as '416 pixels' or '1333x800 pixels, in tiles of 2000'."""
    tiles = f", in tiles of {tile}" if tile else ""
    if size is None:
        return f"the size that the pipeline gives{tiles}"
    sides = size[0] if size[0] == size[1] else f"{size[0]}x{size[1]}"
    return f"{sides} pixels{tiles}"
