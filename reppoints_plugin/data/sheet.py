"""A grid of sample images with their labels, in one picture."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from .annotations import Annotations
from .images import read_image
from .report import Report

_TILE = 400
_COLUMNS = 4
_MARGIN = 10
_CAPTION = 24


class Sample(NamedTuple):
    caption: str
    image: np.ndarray  # (H, W, 3) RGB, scaled to fit a tile
    boxes: np.ndarray  # (N, 4) upright or (N, 8) oriented, in its pixels
    labels: np.ndarray  # (N,)


def pick_samples(report: Report, count: int = 12) -> list[Sample]:
    """About `count` images, as many from each split, as training would read them."""
    each = math.ceil(count / len(report.splits))
    return [
        _sample(name, split.data, index)
        for name, split in report.splits.items()
        for index in _pick(split.data, each)
    ]


def _pick(data: Annotations, count: int) -> list[int]:
    """Choose, with a fixed seed, one image for each class, rarest first, and then others."""
    rng = np.random.default_rng(0)
    objects = data.objects.take(~data.objects.crowd)
    totals = data.class_counts()
    rarest = [label for label in np.argsort(totals, kind="stable") if totals[label]][:count]
    indices = [int(rng.choice(objects.images[objects.labels == label])) for label in rarest]
    indices += rng.permutation(len(data.paths))[:count].tolist()
    return list(dict.fromkeys(indices))[:count]


def _sample(name: str, data: Annotations, index: int) -> Sample:
    entry, objects = data.images[index], data.objects_in(index)
    objects = objects.take(~objects.crowd)
    image = Image.fromarray(read_image(data.paths[index], entry.size))
    zoom = _TILE / max(image.size)
    scaled = image.resize((math.ceil(image.width * zoom), math.ceil(image.height * zoom)))
    shown = entry.name if len(entry.name) <= 40 else f"{entry.name[:24]}...{entry.name[-13:]}"
    return Sample(f"{name}: {shown}", np.array(scaled), objects.boxes * zoom, objects.labels)


def arrange(pictures: Sequence[Image.Image], captions: Sequence[str]) -> Image.Image:
    """Lay pictures out on a grid, each over its caption."""
    columns = min(_COLUMNS, len(pictures))
    tallest = min(_TILE, max(picture.height for picture in pictures))
    step_x, step_y = _TILE + _MARGIN, tallest + _CAPTION + _MARGIN
    rows = math.ceil(len(pictures) / columns)
    sheet = Image.new("RGB", (columns * step_x + _MARGIN, rows * step_y + _MARGIN), "#202124")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(14)
    for number, (picture, caption) in enumerate(zip(pictures, captions, strict=True)):
        row, column = divmod(number, columns)
        left, top = _MARGIN + column * step_x, _MARGIN + row * step_y
        tile = picture.copy()
        tile.thumbnail((_TILE, tallest))
        sheet.paste(tile, (left + (_TILE - tile.width) // 2, top + tallest - tile.height))
        pen.text((left + _TILE // 2, top + tallest + 5), caption, "#e8eaed", font, anchor="ma")
    return sheet
