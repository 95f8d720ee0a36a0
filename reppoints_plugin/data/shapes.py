"""Generated data sets of coloured shapes with exact boxes, for demos and experiments."""

import colorsys
import io
import json
import math
import os
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from ..errors import UserError
from ..files import atomic_write, encode_json, is_output

CLASSES = ("ellipse", "triangle", "star")
PAIR_CLASSES = ("ellipse", "rectangle", "diamond")

_REFERENCE_SIZE = 160  # Lengths below are for images of this size, and scale with it.
_SUPERSAMPLING = 4
_ATTEMPTS = 30
_OWNER = "demo"


class _Shape(NamedTuple):
    label: int
    outline: np.ndarray  # (V, 2) vertices as (x, y), in pixels
    hue: float

    @property
    def box(self) -> np.ndarray:
        return np.concatenate([self.outline.min(axis=0), self.outline.max(axis=0)])


# Makes shapes that are placed together: centred on the origin, in the order they are painted.
_MakeGroup = Callable[[np.random.Generator], list[_Shape]]


def write_shapes(
    root: Path, seed: int = 0, train: int = 320, val: int = 48, test: int = 48, size: int = 160
) -> None:
    """Write images of one to four separate shapes, whose colour says nothing of their class.

    `root` gets `images/` and `annotations/{train,val,test}.json`. `size` is the longer side.
    """
    counts = {"train": train, "val": val, "test": test}
    _write(Path(root), seed, counts, size, CLASSES, _single, most_groups=4)


def write_pairs(
    root: Path, seed: int = 0, train: int = 240, val: int = 48, test: int = 48, size: int = 160
) -> None:
    """Write images of one or two pairs of shapes, laid out as by `write_shapes`.

    The two of a pair share their centre: a wide one crosses a tall one, or a small one lies on a
    large one. Their boxes overlap with an IoU below 0.5, so NMS can keep both.
    """
    counts = {"train": train, "val": val, "test": test}
    _write(Path(root), seed, counts, size, PAIR_CLASSES, _pair, most_groups=2)


def _single(rng: np.random.Generator) -> list[_Shape]:
    label = int(rng.integers(len(CLASSES)))
    outline = (
        _polygon(64) * [1, rng.uniform(0.65, 1)],
        _polygon(3) * [1, rng.uniform(0.85, 1.15)],
        _polygon(10) * np.tile([1, 0.45], 5)[:, None],
    )[label]
    angle = rng.uniform(0, 2 * math.pi)
    cos, sin = math.cos(angle), math.sin(angle)
    outline = outline @ np.array([[cos, sin], [-sin, cos]])
    extent = np.ptp(outline, axis=0)
    # Even on a log scale: small shapes are the more common, so that several fit in an image.
    length = math.exp(rng.uniform(math.log(32), math.log(80)))
    return [_Shape(label, _fit(outline, extent * length / extent.max()), rng.random())]


def _pair(rng: np.random.Generator) -> list[_Shape]:
    if rng.random() < 0.65:
        long = rng.uniform(56, 84, size=2)
        short = long.min() * rng.uniform(0.32, 0.44, size=2)
        extents = rng.permutation([[long[0], short[0]], [short[1], long[1]]])
    else:
        large = rng.uniform(60, 84, size=2)
        extents = np.array([large, large * rng.uniform(0.4, 0.5)])
    outlines = _polygon(64), _polygon(4, start=math.pi / 4), _polygon(4)
    labels = rng.integers(len(PAIR_CLASSES), size=2).tolist()
    hues = (rng.random() + np.array([0, rng.uniform(0.25, 0.75)])) % 1
    return [
        _Shape(label, _fit(outlines[label], extent), hue)
        for label, extent, hue in zip(labels, extents, hues, strict=True)
    ]


@cache
def _polygon(corners: int, start: float = 0.0) -> np.ndarray:
    angles = start + np.linspace(0, 2 * math.pi, corners, endpoint=False)
    return np.stack([np.cos(angles), np.sin(angles)], axis=1)


def _fit(outline: np.ndarray, extent: np.ndarray) -> np.ndarray:
    """Scale an outline to a box of (width, height) that is centred on the origin."""
    low, high = outline.min(axis=0), outline.max(axis=0)
    return (outline - (low + high) / 2) / (high - low) * extent


def _scene(
    rng: np.random.Generator, canvas: np.ndarray, make_group: _MakeGroup, groups: int
) -> list[_Shape]:
    """Place groups apart on a canvas of (width, height). One that finds no room is left out."""
    zoom = canvas.max() / _REFERENCE_SIZE
    gap = 2 * zoom
    shapes: list[_Shape] = []
    taken: list[tuple[np.ndarray, np.ndarray]] = []
    for _ in range(groups * _ATTEMPTS):
        group = make_group(rng)
        reach = np.max([shape.box[2:] for shape in group], axis=0) * zoom + gap
        centre = rng.uniform(reach, canvas - reach).round(2)
        if all((np.abs(centre - other) > reach + its_reach).any() for other, its_reach in taken):
            taken.append((centre, reach))
            shapes += [s._replace(outline=(s.outline * zoom).round(2) + centre) for s in group]
            if len(taken) == groups:
                break
    return shapes


def _paint(rng: np.random.Generator, width: int, height: int, shapes: list[_Shape]) -> Image.Image:
    hues = rng.random() + rng.uniform(0, 0.25, size=9)
    tints = [_colour(hue, rng.uniform(0.04, 0.18), rng.uniform(0.88, 1)) for hue in hues]
    corners = Image.fromarray(np.array(tints, dtype=np.uint8).reshape(3, 3, 3))
    image = corners.resize((width, height), Image.Resampling.BICUBIC)
    for shape in shapes:
        mask = Image.new("L", (width * _SUPERSAMPLING, height * _SUPERSAMPLING))
        ImageDraw.Draw(mask).polygon((shape.outline * _SUPERSAMPLING).ravel().tolist(), fill=255)
        colour = _colour(shape.hue, rng.uniform(0.6, 0.85), rng.uniform(0.65, 0.88))
        image.paste(colour, mask=mask.reduce(_SUPERSAMPLING))
    return image


def _colour(hue: float, saturation: float, value: float) -> tuple[int, ...]:
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(hue % 1, saturation, value))


def _write(
    root: Path,
    seed: int,
    counts: dict[str, int],
    size: int,
    classes: tuple[str, ...],
    make_group: _MakeGroup,
    most_groups: int,
) -> None:
    categories = [{"id": label + 1, "name": name} for label, name in enumerate(classes)]
    files: dict[Path, bytes] = {}
    for stream, (split, count) in enumerate(counts.items()):
        rng = np.random.default_rng([seed, stream])
        images: list[dict[str, Any]] = []
        annotations: list[dict[str, Any]] = []
        hashes = {}
        for image_id in range(1, count + 1):
            canvas = rng.permutation([size, round(size * rng.uniform(0.8, 0.95))])
            width, height = canvas.tolist()
            shapes = _scene(rng, canvas, make_group, int(rng.integers(1, most_groups + 1)))
            name, png = f"{split}_{image_id:04}.png", io.BytesIO()
            _paint(rng, width, height, shapes).save(png, "PNG", compress_level=1)
            files[root / "images" / name] = png.getvalue()
            hashes[name] = zlib.crc32(png.getvalue())
            images.append({"id": image_id, "file_name": name, "width": width, "height": height})
            for shape in shapes:
                annotations.append(_annotation(len(annotations) + 1, image_id, shape))
        if count:
            content = dict(images=images, annotations=annotations, categories=categories)
            labels = encode_json(dict(info=dict(crc32=hashes), **content)) + b"\n"
            files[root / "annotations" / f"{split}.json"] = labels
    _replace_generated(files)


def _replace_generated(files: dict[Path, bytes]) -> None:
    """Write `files` in place of an earlier generated set, but over nothing else."""
    ours = {path for path, data in files.items() if path.is_file() and path.read_bytes() == data}
    # Programs list the folder of images, so it has no ledger. The labels hold the images' hashes.
    for labels in (path for path in files if is_output(path, _OWNER)):
        ours.add(labels)
        for name, checksum in json.loads(labels.read_bytes())["info"].get("crc32", {}).items():
            path = labels.parent.with_name("images") / name
            if path.is_file() and zlib.crc32(path.read_bytes()) == checksum:
                ours.add(path)
    if foreign := sorted(filter(os.path.lexists, files.keys() - ours)):
        raise UserError(f"{foreign[0]}: another file is already there. Choose an empty folder.")
    for path in ours - files.keys():
        path.unlink()
    for path, data in files.items():
        if path.suffix == ".json":
            path.unlink(missing_ok=True)  # Its ledger may be lost, if it was only found equal.
        with atomic_write(path, _OWNER if path.suffix == ".json" else None) as file:
            file.write(data)


def _annotation(number: int, image_id: int, shape: _Shape) -> dict[str, Any]:
    x1, y1, x2, y2 = shape.box.tolist()
    return {
        "id": number,
        "image_id": image_id,
        "category_id": shape.label + 1,
        "bbox": [round(value, 2) for value in (x1, y1, x2 - x1, y2 - y1)],
        "area": round((x2 - x1) * (y2 - y1), 2),
        "iscrowd": 0,
    }
