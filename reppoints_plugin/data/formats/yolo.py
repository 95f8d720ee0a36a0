"""YOLO: a text file for each image, with a line for each object, in fractions of the image.

The splits come from Ultralytics' data.yaml, from Darknet's lists of images, or from folders' names.
"""

import math
import os
import re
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
from .per_image import NO_ROLE, find_folders, in_subset, label_files

TITLE = "YOLO"
_LINE = re.compile(r"^[ \t]*[^\s,;]+([ \t,;]+[-\d.][-\d.eE]*){4}", re.MULTILINE)
_ORPHANS = "label files with no image, not used"


def find(folder: Folder) -> list[Found]:
    def is_labels(file: str) -> bool:
        start = _start_of(file)
        return bool(_LINE.search(start)) if start else stem_of(file) in folder.images_by_stem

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
                if not any(map(os.path.isfile, images)):
                    place = folder.image_dir(path, role_of(path.stem), list(map(stem_of, images)))
                    images = yolo_index.listed_images(path, place)
                described.append(found(path, None, images, []))
    return described or folders


def read(source: Source) -> Stated:
    labels = Collector()
    pairs = _pair_folders(source, labels) if source.path.is_dir() else _pair_listed(source, labels)
    names = yolo_index.class_names(source.path)
    facts = facts_of(list(pairs))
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
    images, root = yolo_index.images_of(source), source.path.parent
    # Images that lie elsewhere may have labels of their own there, which are not these.
    files = list(map(_label_of, images)) if source.image_dir.is_relative_to(root) else []
    if not any(files):
        files = _labels_below(root, source.subset or role_of(source.path.stem), images)
    if not any(files):
        files = list(map(_label_of, images))
    # The label files of other splits may be here too, but then so are their images.
    pairs, used = dict(zip(images, files, strict=True)), set(files)
    folders = {os.path.dirname(f): os.path.dirname(image) for image, f in pairs.items() if f}
    for label_dir, image_dir in folders.items():
        spare = [f for f in walk_files(label_dir, 0) if f not in used and f.endswith(".txt")]
        stems = set(map(stem_of, walk_images(image_dir, 0))) if spare else set()
        for file in spare:
            if stem_of(file) not in stems and not yolo_index.is_description(file):
                labels.count(_ORPHANS, os.path.basename(file))
    return pairs


def _labels_below(root: Path, role: str | None, images: list[str]) -> list[str | None]:
    """The label files, where they were exported without their images, but not another split's."""
    texts = [file for file in walk_files(root) if file.lower().endswith(".txt")]
    texts = in_subset(texts, root, role or NO_ROLE) + in_subset(texts, root, NO_ROLE) * bool(role)
    stems = [os.path.splitext(image)[0].replace(os.sep, "/") for image in images]
    own = FileIndex(root / "labels", (f for f in texts if f.startswith(str(root / "labels"))))
    files = list(map(own.find, stems))
    return files if any(files) else list(map(FileIndex(root, texts).find, map(stem_of, images)))


def _pair_folders(source: Source, labels: Collector) -> dict[str, str | None]:
    """The images of a folder of label files, each with its label file."""
    files = [file for file in label_files(source, ".txt") if not yolo_index.is_description(file)]
    pairs: dict[str, str | None] = {}
    images = list(walk_images(source.image_dir))
    if source.path in (source.image_dir, Path(_mirrored(os.path.join(source.image_dir, "")))):
        pairs = {i: _label_of(i) for i in in_subset(images, source.image_dir, source.subset)}
    index = FileIndex(source.image_dir, images)
    for file in sorted(set(files) - set(pairs.values())):
        if image := index.find(os.path.splitext(relative(file, source.path))[0]):
            pairs[image] = file
        else:
            labels.count(_ORPHANS, relative(file, source.path))
    labelled: dict[str, str | None] = {image: file for image, file in pairs.items() if file}
    if not labelled:
        raise UserError(
            f"{source.path}: no image in {source.image_dir} has the name of a label file. "
            "Give the images' folder with --images DIR."
        )
    # Where most images have no label file, labelling is not finished, and they are no background.
    return pairs if 2 * len(labelled) >= len(pairs) else labelled


def _mirrored(path: str) -> str:
    """Ultralytics' and Darknet's rule: the last folder named for images becomes 'labels'."""
    return re.sub(r"^(.*[/\\])(?:images|JPEGImages)(?=[/\\])", r"\1labels", path)


def _label_of(image: str) -> str | None:
    files = (os.path.splitext(path)[0] + ".txt" for path in (_mirrored(image), image))
    return next(filter(os.path.isfile, files), None)


def _start_of(file: str | Path) -> str:
    try:
        return base.read_text(file)[:1000].lstrip()
    except UserError:
        return ""
