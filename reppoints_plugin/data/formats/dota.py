"""DOTA: a text file for each image, with lines of `x1 y1 x2 y2 x3 y3 x4 y4 class difficulty`."""

import re
from pathlib import Path

from ...errors import UserError
from ..folder import Folder
from ..paths import relative
from ..verify import sizes_of
from . import base
from .base import Collector, Found, Source, Stated
from .per_image import by_folder, find_folders, label_files, pair_folders

TITLE = "DOTA"
_HEADERS = ("imagesource:", "gsd:", "acquisition dates:")
# A line of DOTA's has a word after eight numbers. One of YOLO's has only numbers.
_FOUR_NUMBERS = r"([-\d.][-+\d.eE]*[ \t,]+){4}"
_LINE = re.compile(rf"^[ \t]*{_FOUR_NUMBERS}(?P<dota>{_FOUR_NUMBERS}[^-\d.\s])?", re.MULTILINE)


def find(folder: Folder) -> list[Found]:
    folders = by_folder(folder.ending(".txt"), bool).values()
    files = [file for own in folders if is_dota(own) for file in own]
    return find_folders(folder, files, _is_labels)


def is_dota(files: list[str]) -> bool:
    """Whether the text files of one folder lie in labelTxt, or start with an object of DOTA's."""
    first = next(filter(None, (_LINE.search(base.start_of(file)) for file in files)), None)
    return bool(first and first["dota"]) or "labelTxt" in Path(files[0]).parts[-3:-1]


def _is_labels(file: str) -> bool:
    start = base.start_of(file).strip()
    return not start or start.startswith(_HEADERS) or bool(_LINE.search(start))


def read(source: Source) -> Stated:
    labels = Collector()
    folders = label_files(source, ".txt", _is_labels)
    pairs = pair_folders(source, {name: own for name, own in folders.items() if is_dota(own)})
    for (image, file), size in zip(pairs.items(), sizes_of(list(pairs)), strict=True):
        labels.add_image(relative(image, source.image_dir), size)
        for row, line in enumerate(base.read_text(file).splitlines(), 1):
            if line.strip() and not line.lstrip().startswith(_HEADERS):
                _add_object(labels, file, row, line.split())
    return labels.stated(pairs.values())._replace(oriented=True)


def _add_object(labels: Collector, file: str, row: int, fields: list[str]) -> None:
    if len(fields) < 9 or fields[9:] not in ([], ["0"], ["1"], ["2"]):
        raise UserError(
            f"{file}: line {row}, {' '.join(fields)[:80]!r}, must have eight coordinates, a class "
            "and a difficulty of 0, 1 or 2. Example: '10 10 50 20 45 40 5 30 small-vehicle 0'."
        )
    corners = [base.number(file, f"a corner in line {row}", value) for value in fields[:8]]
    labels.count(base.ROTATED)
    # Tools that cut DOTA's images into tiles give a difficulty of 2 to the objects that they cut.
    labels.add_shape(fields[8], corners, ignored=fields[9:] in (["1"], ["2"]))
