"""Generated datasets of coloured shapes with exact boxes, for demos and experiments."""

import colorsys
import io
import math
import os
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import chain, groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from .. import geometry
from ..errors import UserError
from ..files import atomic_write, content_hash, encode_json

CLASSES = ("ellipse", "triangle", "star")
PAIR_CLASSES = ("ellipse", "rectangle", "diamond")
ORIENTED_CLASSES = ("ellipse", "rectangle", "arrow")

_REFERENCE_SIZE = 160  # Lengths below are for images of this size, and scale with it.
_SUPERSAMPLING = 4
_ATTEMPTS = 30
_SPLITS = ("train", "val", "test")


class _Shape(NamedTuple):
    label: int
    outline: np.ndarray  # (V, 2) vertices as (x, y), in pixels
    hue: float


class _Picture(NamedTuple):
    split: str
    number: int  # in its split, from 1
    stem: str
    size: list[int]  # width, height
    png: bytes
    shapes: list[_Shape]


# Makes shapes that are placed together: centred on the origin, in the order they are painted.
_MakeGroup = Callable[[np.random.Generator], list[_Shape]]


def write_shapes(
    root: Path,
    seed: int = 0,
    train: int = 320,
    val: int = 48,
    test: int = 48,
    size: int = 160,
    oriented: bool = False,
) -> None:
    """Write images of one to four separate shapes, whose colour says nothing of their class.

    `root` gets `images/` and `annotations/{train,val,test}.json`. `size` is the longer side.
    With `oriented`, the shapes have rotated boxes, and each split's folder has DOTA's layout.
    """
    counts = train, val, test
    if oriented:
        _write_dota(Path(root), _images(seed, counts, size, _long_shape, most_groups=4))
    else:
        _write_coco(Path(root), CLASSES, _images(seed, counts, size, _single, most_groups=4))


def write_pairs(
    root: Path, seed: int = 0, train: int = 240, val: int = 48, test: int = 48, size: int = 160
) -> None:
    """Write images of one or two pairs of shapes, laid out as by `write_shapes`.

    The two of a pair share their centre: a wide one crosses a tall one, or a small one lies on a
    large one. Their boxes overlap with an IoU below 0.5, so NMS can keep both.
    """
    counts = train, val, test
    _write_coco(Path(root), PAIR_CLASSES, _images(seed, counts, size, _pair, most_groups=2))


def _single(rng: np.random.Generator) -> list[_Shape]:
    label = int(rng.integers(len(CLASSES)))
    outline = (
        _polygon(64) * [1, rng.uniform(0.65, 1)],
        _polygon(3) * [1, rng.uniform(0.85, 1.15)],
        _polygon(10) * np.tile([1, 0.45], 5)[:, None],
    )[label]
    outline = geometry.rotate(outline, rng.uniform(0, 2 * math.pi))
    extent = np.ptp(outline, axis=0)
    # The length is log-uniform. Small shapes are more common, so several fit in an image.
    length = math.exp(rng.uniform(math.log(32), math.log(80)))
    return [_Shape(label, _fit(outline, extent * length / extent.max()), rng.random())]


def _long_shape(rng: np.random.Generator) -> list[_Shape]:
    """A shape with an obvious rotated bounding box. A rectangle may also be a square."""
    label = int(rng.integers(len(ORIENTED_CLASSES)))
    arrow = np.array([[0, 0], [2, 0], [3, 1], [2, 2], [0, 2], [1, 1]])
    outline = (_polygon(64, start=math.pi / 64), _polygon(4, start=math.pi / 4), arrow)[label]
    length = math.exp(rng.uniform(math.log(36), math.log(80)))
    extent = length * np.array([1, rng.uniform(0.3, 1 if label == 1 else 0.5)])
    rotated = geometry.rotate(_fit(outline, extent), rng.uniform(0, 2 * math.pi))
    return [_Shape(label, rotated, rng.random())]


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
        reach = np.max([abs(shape.outline).max(axis=0) for shape in group], axis=0) * zoom + gap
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


def _images(
    seed: int, counts: Sequence[int], size: int, make_group: _MakeGroup, most_groups: int
) -> Iterator[_Picture]:
    for stream, (split, count) in enumerate(zip(_SPLITS, counts, strict=True)):
        rng = np.random.default_rng([seed, stream])
        for number in range(1, count + 1):
            canvas = rng.permutation([size, round(size * rng.uniform(0.8, 0.95))])
            shapes = _scene(rng, canvas, make_group, int(rng.integers(1, most_groups + 1)))
            (width, height), png = canvas.tolist(), io.BytesIO()
            _paint(rng, width, height, shapes).save(png, "PNG", compress_level=1)
            stem = f"{split}_{number:04}"
            yield _Picture(split, number, stem, [width, height], png.getvalue(), shapes)


def _write_dota(root: Path, pictures: Iterator[_Picture]) -> None:
    files = {}
    for picture in pictures:
        lines = []
        for shape in picture.shapes:
            corners = " ".join(f"{value:.2f}" for value in geometry.least_rectangle(shape.outline))
            lines.append(f"{corners} {ORIENTED_CLASSES[shape.label]} 0\n")
        files[root / picture.split / "images" / f"{picture.stem}.png"] = picture.png
        files[root / picture.split / "labelTxt" / f"{picture.stem}.txt"] = "".join(lines).encode()
    folders = [root / split / kind for split in _SPLITS for kind in ("images", "labelTxt")]
    _replace_generated(files, folders, root / "train" / "labelTxt")


def _write_coco(root: Path, classes: tuple[str, ...], pictures: Iterator[_Picture]) -> None:
    categories = [{"id": label + 1, "name": name} for label, name in enumerate(classes)]
    files: dict[Path, bytes] = {}
    for split, of_split in groupby(pictures, lambda picture: picture.split):
        images: list[dict[str, Any]] = []
        annotations: list[dict[str, Any]] = []
        for picture in of_split:
            name, (width, height) = f"{picture.stem}.png", picture.size
            files[root / "images" / name] = picture.png
            images.append(dict(id=picture.number, file_name=name, width=width, height=height))
            for shape in picture.shapes:
                annotations.append(_annotation(len(annotations) + 1, picture.number, shape))
        content = dict(info={}, images=images, annotations=annotations, categories=categories)
        files[root / "annotations" / f"{split}.json"] = encode_json(content) + b"\n"
    _replace_generated(files, [root / "images", root / "annotations"], root / "annotations")


def _replace_generated(files: dict[Path, bytes], folders: list[Path], labels: Path) -> None:
    """Replace an earlier generated set in `folders` with `files`, and never any other file.

    Programs list the folder of images, so the whole set has one ledger, in the folder `labels`.
    """
    ledger = labels / ".reppoints-demo"
    entries = set(ledger.read_bytes().split() if ledger.exists() else ())
    ours = {
        path
        for path in filter(Path.is_file, chain(*(folder.glob("*") for folder in folders)))
        if content_hash(path.name, path) in entries or path.read_bytes() == files.get(path)
    }
    if foreign := sorted(filter(os.path.lexists, files.keys() - ours)):
        raise UserError(f"{foreign[0]}: another file is already there. Choose an empty folder.")
    for path in ours - files.keys():
        path.unlink()
    for path, data in files.items():
        with atomic_write(path) as file:
            file.write(data)
    with atomic_write(ledger) as file:
        file.write(b"\n".join(content_hash(path.name, path) for path in files))


def _annotation(number: int, image_id: int, shape: _Shape) -> dict[str, Any]:
    x1, y1, x2, y2 = geometry.enclose(shape.outline, oriented=False).tolist()
    return {
        "id": number,
        "image_id": image_id,
        "category_id": shape.label + 1,
        "bbox": [round(value, 2) for value in (x1, y1, x2 - x1, y2 - y1)],
        "area": round((x2 - x1) * (y2 - y1), 2),
        "iscrowd": 0,
    }
