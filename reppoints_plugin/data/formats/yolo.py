"""YOLO: a text file for each image, with a line for each object, in fractions of the image.

The splits come from Ultralytics' data.yaml, from Darknet's lists of images, or from folders' names.
"""

import math
import os
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np

from ...errors import UserError
from ..boxes import around, hull
from ..folder import Folder, role_of
from ..notes import Note, note
from ..paths import FileIndex, is_image, relative, stem_of, walk_files, walk_images
from ..verify import facts_of
from . import base, yolo_index
from .base import Collector, Found, Source, Stated
from .per_image import ImageFinder, find_folders, in_subset, label_files

TITLE = "YOLO"
_LINE = re.compile(r"\s*\d[\d.]*([\s,;]+[-\d.eE]+){4}")
_ORPHANS = "label files with no image, not used"


def find(folder: Folder) -> list[Found]:
    def is_labels(file: str) -> bool:
        return stem_of(file) in folder.images_by_stem or bool(_LINE.match(_start_of(file)))

    def found(path: Path, key: str | None, images: list[str], notes: list[Note]) -> Found:
        common = os.path.commonpath(list(set(map(os.path.dirname, images))))
        return Found(Source(path, Path(common), key), key or role_of(path.stem), tuple(notes))

    described = []
    for path in map(Path, folder.ending(*yolo_index.YAML)):
        splits, notes = yolo_index.splits_in(path, folder.images)
        described += [found(path, key, images, notes) for key, images in splits.items()]
    if described:
        return described
    texts = folder.ending(".txt")
    folders = find_folders(folder, texts, is_labels)
    if folders or folder.given.is_file():
        for path in (Path(text) for text in texts if stem_of(text) not in folder.images_by_stem):
            if role_of(path.stem) and is_image(_start_of(path).partition("\n")[0].strip()):
                images = yolo_index.listed_images(path, folder.images)
                described.append(found(path, None, images, []))
    return described or folders


def read(source: Source) -> Stated:
    labels = Collector()
    pairs = _pair_folders(source, labels) if source.path.is_dir() else _pair_listed(source, labels)
    names = yolo_index.class_names(source.path)
    facts = facts_of(source.image_dir, list(pairs))
    for (image, file), fact in zip(pairs.items(), facts, strict=True):
        size = (fact.width, fact.height) if fact else None
        labels.add_image(relative(image, source.image_dir), size)
        if file is None:
            labels.count("images with no label file, used as background")
        else:
            _add_lines(labels, file, names)
    files = [str(source.path), str(names.path), *pairs, *filter(None, pairs.values())]
    stated = labels.stated(files, list(enumerate(names.names)))
    # An image that cannot be read is reported by whatever needs its pixels.
    sizes = np.array([image.size or (1000, 1000) for image in stated.images]).reshape(-1, 2)
    boxes = stated.objects.boxes
    # Fractions are stored rounded. Hundredths of a pixel give back the box that was drawn.
    boxes[:] = (boxes * np.tile(sizes, 2)[stated.objects.images]).round(2)
    if not names.names:
        what = "classes named by their numbers, as there is no data.yaml, classes.txt or obj.names"
        stated.notes.extend(note(what, [name for _, name in stated.categories]))
    return stated


def _add_lines(labels: Collector, file: str, names: yolo_index.ClassNames) -> None:
    for row, line in enumerate(base.read_text(file).splitlines(), 1):
        if not (fields := line.split()):
            continue
        try:
            label, box = _parse(fields[:5] if names.keypoints else fields, names)
        except ValueError as cause:
            raise UserError(f"{file}: line {row}, {line.strip()[:80]!r}, {cause}.") from None
        if len(fields) == 6:
            labels.count("lines with a sixth value, such as a score, that is not used")
        elif len(fields) > 6 and not names.keypoints:
            labels.count("polygons and rotated boxes replaced by their upright hulls")
        labels.add_box(label, box)


def _parse(fields: list[str], names: yolo_index.ClassNames) -> tuple[int, tuple[float, ...]]:
    """A line's class, and its box in fractions. A ValueError says what is wrong with it."""
    try:
        label, *values = map(float, fields[:5] if len(fields) == 6 else fields)
    except ValueError:
        raise ValueError("is not numbers between spaces. Write it as '0 0.5 0.5 0.2 0.1'") from None
    if len(values) < 4 or len(values) % 2:
        raise ValueError(
            "is neither 'class x y width height' nor a class with a polygon's x y pairs. "
            "If it has keypoints, give kpt_shape in data.yaml"
        )
    if not (min(values) > -1 and max(values) < 2) or math.isnan(sum(values)):
        raise ValueError("is not in 0-1 fractions of the image. Divide pixels by the image's size")
    if label < 0 or not label.is_integer():
        raise ValueError("does not start with a class's number. Count classes from 0")
    if names.names and label >= len(names.names):
        raise ValueError(
            f"has class {label:.0f}, but {names.path} names only 0 to {len(names.names) - 1}. "
            "Add the class there, or count classes from 0"
        )
    return int(label), around(*values) if len(values) == 4 else hull(values)


def _pair_listed(source: Source, labels: Collector) -> dict[str, str | None]:
    """The images that a data.yaml or a list names, each with its label file."""
    images = yolo_index.images_of(source)
    own = source.path.parent / "labels"

    @cache
    def index() -> FileIndex:
        return FileIndex(own, (file for file in walk_files(own) if file.lower().endswith(".txt")))

    def in_own_folder(image: str) -> str | None:
        return index().find(os.path.splitext(image)[0].replace(os.sep, "/"))

    # Images that lie elsewhere may have labels of their own there, which are not these.
    rules: list[Callable[[str], str | None]] = [_in_labels_folder, _beside]
    rules.insert(2 if source.image_dir.is_relative_to(source.path.parent) else 0, in_own_folder)
    return _pair(images, rules, labels)


def _pair_folders(source: Source, labels: Collector) -> dict[str, str | None]:
    """The images of a folder of label files, each with its label file."""
    files = [file for file in label_files(source, ".txt") if not yolo_index.is_description(file)]
    finder = ImageFinder(source.path, source.image_dir)
    pairs: dict[str, str | None] = {}
    if source.path in (source.image_dir, Path(_mirrored(os.path.join(source.image_dir, "")))):
        images = in_subset(walk_images(source.image_dir), source.image_dir, source.subset)
        pairs = {image: _in_labels_folder(image) or _beside(image) for image in images}
    for file in sorted(set(files) - set(pairs.values())):
        if name := finder.find(file):
            pairs[os.path.join(source.image_dir, name)] = file
        else:
            labels.count(_ORPHANS, relative(file, source.path))
    if not pairs:
        raise UserError(
            f"{source.path}: no image in {source.image_dir} has the name of a label file. "
            "Give the images' folder with --images DIR."
        )
    return pairs


def _pair(
    images: list[str], rules: list[Callable[[str], str | None]], labels: Collector
) -> dict[str, str | None]:
    """Pair by the first of the rules that finds the most label files."""
    best: list[str | None] = [None] * len(images)
    for rule in rules:
        if None in best:
            files = list(map(rule, images))
            best = files if files.count(None) < best.count(None) else best
    # The label files of other splits may be here too, but then so are their images.
    folders = {
        os.path.dirname(f): os.path.dirname(i) for i, f in zip(images, best, strict=True) if f
    }
    used = set(best)
    for label_dir, image_dir in folders.items():
        spare = [f for f in walk_files(label_dir, 0) if f not in used and f.endswith(".txt")]
        stems = set(map(stem_of, walk_images(image_dir, 0))) if spare else set()
        for file in spare:
            if stem_of(file) not in stems and not yolo_index.is_description(file):
                labels.count(_ORPHANS, os.path.basename(file))
    return dict(zip(images, best, strict=True))


def _mirrored(path: str) -> str:
    """Ultralytics' and Darknet's rule: the last folder named for images becomes 'labels'."""
    return re.sub(r"^(.*[/\\])(?:images|JPEGImages)(?=[/\\])", r"\1labels", path)


def _in_labels_folder(image: str) -> str | None:
    return _beside(_mirrored(image))


def _beside(image: str) -> str | None:
    file = os.path.splitext(image)[0] + ".txt"
    return file if os.path.isfile(file) else None


def _start_of(file: str | Path) -> str:
    try:
        return base.read_text(file)[:1000].lstrip()
    except UserError:
        return ""
