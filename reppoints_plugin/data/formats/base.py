"""The results of a format's `find` and `read`, and the parsing that the formats share."""

import json
import math
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, ParseError

import numpy as np
from defusedxml import DefusedXmlException, ElementTree

from ...errors import UserError
from ...geometry import rotate_box
from ..annotations import ImageEntry, Objects
from ..notes import Note, note
from ..records import Id, id_order, to_number

ROTATED = "rotated boxes replaced by upright ones (train with --oriented to keep the angles)"
MAX_COORDINATE = 1e9


class Source(NamedTuple):
    """Where the labels of one split are."""

    path: Path  # a file, or a folder with a file for each image
    image_dir: Path
    subset: str | None = None  # which split, where `path` holds several
    oriented: bool | None = None  # whether shapes give rotated boxes; None is as the format says


class Found(NamedTuple):
    source: Source
    role: str | None  # the split that its name indicates
    notes: tuple[Note, ...] = ()


class Stated(NamedTuple):
    """The labels exactly as the files give them, before cleaning."""

    images: list[ImageEntry]
    categories: list[tuple[Id, str]]  # (id, name)
    objects: Objects  # in any order; an area that is not stated is NaN
    notes: list[Note]
    files: list[str]  # that the labels were read from
    # For the rows of `objects` that are not upright boxes, the x, y points of their outlines.
    outlines: dict[int, np.ndarray]
    oriented: bool = False  # whether the format is one for rotated boxes
    names_file: Path | None = None  # as in `Origin`
    split_file: Path | None = None


class Collector:
    """Gathers labels one image at a time. Long outlines are kept only if `oriented` is true."""

    def __init__(self, oriented: bool | None = None) -> None:
        self.oriented = oriented
        self._outlines: dict[int, np.ndarray] = {}
        self.images: list[ImageEntry] = []
        self._categories: list[Id] = []
        self._rows = array("d")  # For each object: its image, its box, and whether it is ignored.
        self._cases: dict[str, list[str]] = defaultdict(list)

    def add_image(self, file_name: str, size: tuple[int, int] | None, key: str = "") -> None:
        """Start an image. Its id is `key`, or else its name."""
        self.images.append(ImageEntry(key or file_name, file_name, size))

    def add_box(
        self, category: Id, box: Sequence[float], ignored: bool = False, degrees: float = 0
    ) -> None:
        """Give the last image an object, as (x1, y1, x2, y2) in pixels.

        Args:
            ignored: Whether it is marked as difficult, and so is neither learned nor scored.
            degrees: By how much the box is rotated about its centre, clockwise.
        """
        if degrees:
            self.count(ROTATED)
            return self.add_shape(category, rotate_box(np.array(box), degrees).tolist(), ignored)
        if ignored:
            self.count("difficult objects, ignored in training and scoring")
        self._categories.append(category)
        self._rows.extend((len(self.images) - 1, *box, ignored))

    def add_shape(self, category: Id, outline: Sequence[float], ignored: bool = False) -> None:
        """Like `add_box`, for any other shape. Its `outline` is x1, y1, x2, y2, x3, and so on."""
        if self.oriented or len(outline) == 8:
            self._outlines[len(self._categories)] = np.array(outline)
        xs, ys = outline[0::2], outline[1::2]
        self.add_box(category, (min(xs), min(ys), max(xs), max(ys)), ignored)

    def count(self, what: str, example: str = "") -> None:
        """Count a case for a note. The example is by default the last image."""
        self._cases[what].append(example or self.images[-1].file_name)

    def stated(self, files: Iterable[str], categories: Sequence[tuple[Id, str]] = ()) -> Stated:
        """The labels read from `files`. Without `categories`, an object's category is its name."""
        used, rows = self._categories, np.array(self._rows).reshape(-1, 6)
        categories = categories or [(key, str(key)) for key in sorted(set(used), key=id_order)]
        labels = {key: label for label, (key, _) in enumerate(categories)}
        objects = Objects(
            images=rows[:, 0].astype(np.int64),
            labels=np.array([labels[key] for key in used], dtype=np.int64),
            boxes=rows[:, 1:5],
            areas=np.full(len(used), math.nan),
            crowd=rows[:, 5] != 0,
        )
        notes = [found for what, cases in self._cases.items() for found in note(what, cases)]
        return Stated(self.images, list(categories), objects, notes, list(files), self._outlines)


def read_bytes(path: str | Path) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}. Check the label file's path.") from None


def read_text(path: str | Path) -> str:
    """A file in UTF-8, or in another Unicode form that Windows writes."""
    content = read_bytes(path)
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        raise UserError(f"{path}: byte {error.start} is not UTF-8. Save it as UTF-8.") from None


def read_json(path: str | Path, object_hook: Callable[[dict], Any] | None = None) -> Any:
    text = read_text(path)
    try:
        return json.loads(text, object_hook=object_hook)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON ({error}). Export the labels again.") from None


def read_xml(path: str | Path) -> Element:
    content = read_bytes(path)
    try:
        return ElementTree.fromstring(content.lstrip())
    except DefusedXmlException:
        raise UserError(
            f"{path} declares XML entities, which are not safe to read. Remove its DOCTYPE."
        ) from None
    except (ParseError, ValueError, LookupError) as error:  # the last two for an encoding
        raise UserError(
            f"{path} is not valid XML ({error}). Save it as UTF-8, or export the labels again."
        ) from None


def start_of(path: str | Path, size: int | None = 8192) -> str:
    """Enough of a file to tell its format, whatever is wrong with it. `size` is in bytes."""
    try:
        with open(path, "rb") as file:
            content = file.read(size)
    except OSError:
        return ""
    return content.decode(json.detect_encoding(content), errors="replace").replace("\r", "\n")


def number(path: str | Path, field: str, value: object) -> float:
    """A coordinate, or an error that names its `field`."""
    result = to_number(value)
    if not abs(result) < MAX_COORDINATE:
        found = "missing" if value is None else repr(value)[:80]
        raise UserError(
            f"{path}: {field} is {found}, but it must be a number such as 12.5. Correct it, or "
            "export the labels again."
        )
    return result


def image_name(stated: object) -> str:
    """An image's path as a label file states it, with forward slashes."""
    return str(stated).strip().replace("\\", "/")


def image_size(path: str | Path, width: object, height: object) -> tuple[int, int] | None:
    """A stated size. Tools write 0, or nothing, when they could not read the image."""
    across = round(number(path, "the image's width", width or 0))
    down = round(number(path, "the image's height", height or 0))
    return (across, down) if across > 0 and down > 0 else None
