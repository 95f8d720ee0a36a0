"""YOLO: a text file for each image, with a line for each object, in fractions of the image.

The splits come from the first of these that a set has:

- Ultralytics' and Roboflow's `data.yaml`;
- Darknet's and CVAT's lists of images, such as `train.txt`;
- the names of the label folders. In this case only, an image without a label file is skipped.
"""

import math
import os
import re
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

import numpy as np

from ... import geometry
from ...errors import UserError
from ...files import is_output
from ..folder import Folder, role_of
from ..notes import listing, note
from ..paths import PREDICTED, is_image, relative, stem_of, suffix_of, walk_files
from ..verify import sizes_of
from . import base, dota, per_image, yolo_index
from .base import Collector, Found, Source, Stated
from .yolo_index import YAML, ClassNames

TITLE = "YOLO"
_LINE = re.compile(r"^[ \t]*[^\s,;]+([ \t,;]+[-\d.][-\d.eE]*){4}", re.MULTILINE)
# The label folders, relative to the data.yaml or list, of a set that was exported without images.
_EXPORTED = re.compile(r"((train|val|valid|test)/)?labels/|obj_\w+/")
_ANY_SIZE = 1000, 1000  # for an image that cannot be read, which the checks report later


def find(folder: Folder) -> list[Found]:
    def labels_an_image(file: str) -> bool:
        has_image = folder.index.named(stem_of(file)) or not folder.index.folders
        return bool(has_image) and _is_labels(file)

    texts = folder.ending(".txt")
    if described := [f for file in folder.ending(*YAML) for f in _find_described(folder, file)]:
        if is_output(path := described[0].source.path, PREDICTED):
            _refuse_other_labels(path, per_image.by_folder(texts, labels_an_image))
        return described
    if folder.given.is_file():
        return _find_lists(folder, texts)
    own = _without_dota(per_image.by_folder(texts, bool)).values()
    found = per_image.find_folders(folder, list(chain(*own)), labels_an_image)
    lists = [text for text in texts if not folder.index.named(stem_of(text))]
    if found and (listed := _find_lists(folder, [f for f in lists if role_of(stem_of(f))])):
        return listed
    # With a subset, `read` looks for class names up to the source's path, and never above it.
    return [
        Found(Source(folder.root, source.image_dir, role or per_image.NO_ROLE), role)
        if _set_folder(source) != folder.root
        else Found(source, role)
        for source, role, _ in found
    ]


def _refuse_other_labels(path: Path, folders: Iterable[str]) -> None:
    """Labels that were predicted into a labelled folder must not take the place of its own."""
    ours = path.parent / "labels" / "train"
    if others := [name for name in folders if not Path(name, f".reppoints-{PREDICTED}").exists()]:
        raise UserError(
            f"{path} lists only the predicted labels in {ours}. There are more labels in "
            f"{listing(others, 3)}. Move away the labels that you do not want, or list all "
            "the folders in this file."
        )


def _find_described(folder: Folder, file: str) -> list[Found]:
    path, found, empty = Path(file), [], []
    for split, entries in yolo_index.entries_of(path).items():
        try:
            listed = yolo_index.described_images(path, split, folder.images)
        except UserError:
            if folder.images and folder.given.is_dir():
                return []  # The user has put the images elsewhere, so the label folders decide.
            raise
        if listed.images:
            found.append((Source(path, Path(os.path.commonpath(listed.folders)), split), split))
        elif split == "train":
            raise UserError(f"{path}: 'train:' names {entries[0]}, which has no images. Add them.")
        else:
            empty.append(f"{split}: {', '.join(entries)}")
    notes = note(f"splits in {path.name} that have no images (not used)", empty)
    return [Found(source, split, tuple(notes)) for source, split in found]


def _find_lists(folder: Folder, files: list[str]) -> list[Found]:
    found = []
    for path in map(Path, files):
        if not is_image(base.start_of(path).strip().partition("\n")[0].strip()):
            continue
        listed, role = yolo_index.listed_images(path, folder.images), role_of(path.stem)
        if any(map(os.path.isfile, listed.images)):
            image_dir = Path(os.path.commonpath(listed.folders))
        else:
            image_dir = folder.image_dir(path, role, list(map(stem_of, listed.images)))
        found.append(Found(Source(path, image_dir), role))
    return found


def _without_dota(folders: per_image.ByFolder) -> per_image.ByFolder:
    return {name: files for name, files in folders.items() if not dota.is_dota(files)}


def _is_labels(file: str) -> bool:
    start = base.start_of(file)
    return not start.strip() or bool(_LINE.search(start))


def _set_folder(source: Source) -> Path:
    """The highest folder that may hold the class names."""
    if source.path.is_file():
        folder = source.path.parent
        shared = Path(os.path.commonpath([folder, source.image_dir]))
        return shared if shared == folder.parent else folder
    if source.subset:
        return source.path
    return per_image.set_folder(source.path, source.path == source.image_dir)


def read(source: Source) -> Stated:
    labels = Collector(source.oriented)
    lists: list[str] = []
    if source.path.is_dir():
        own = _without_dota(per_image.label_files(source, ".txt", _is_labels))
        pairs = per_image.pair_folders(source, own)
    else:
        if suffix_of(source.path.name) in YAML:
            split = source.subset or "train"
            images, _, lists = yolo_index.described_images(source.path, split, source.image_dir)
        else:
            images = yolo_index.listed_images(source.path, source.image_dir).images
        pairs = _pair_listed(source, images)
    files = list(filter(None, pairs.values()))
    top, folders = _set_folder(source), {str(source.path), *map(os.path.dirname, files)}
    above = {f for path in map(Path, folders) for f in (path, *path.parents)}
    names = yolo_index.class_names(source.path, (f for f in above if f.is_relative_to(top)))

    for (image, file), size in zip(pairs.items(), sizes_of(list(pairs)), strict=True):
        labels.add_image(relative(image, source.image_dir), size)
        if file:
            _add_lines(labels, file, names, *(size or _ANY_SIZE))
        else:
            labels.count("images with no label file, used as background")
    stated = labels.stated([*names.files, *lists, *files], list(names.names.items()))
    # The stored fractions are rounded. Rounding to 0.01 pixels restores the box that was drawn.
    boxes = stated.objects.boxes.round(2, out=stated.objects.boxes)
    if not names.names:
        what = "classes named by their numbers, as there is no data.yaml, classes.txt or obj.names"
        stated.notes.extend(note(what, [name for _, name in stated.categories]))
    names_file = next((Path(f) for f in names.files if f != str(source.path)), None)
    stated = stated._replace(names_file=names_file, split_file=next(map(Path, lists), None))
    if source.oriented is not None or not _is_obb(stated):
        return stated
    if len(stated.outlines) < len(boxes):  # Other polygons were not kept, to save memory.
        stated = read(source._replace(oriented=True))
    return stated._replace(oriented=True)


def _is_obb(stated: Stated) -> bool:
    """Whether most objects have four corners and are nearly rectangles, as few polygons are."""
    quadrilaterals = np.array(list(stated.outlines.values())).reshape(-1, 4, 2)
    # Sort the corners by their angle around the centre, since the file may list them in any order.
    x, y = (quadrilaterals - quadrilaterals.mean(axis=1, keepdims=True)).T
    outlines = np.take_along_axis(quadrilaterals, np.arctan2(y, x).T.argsort()[..., None], axis=1)
    rectangles = geometry.enclose(quadrilaterals, oriented=True)
    filled = geometry.areas(outlines.reshape(-1, 8)) >= 0.85 * geometry.areas(rectangles)
    return filled.sum() > len(stated.objects.boxes) / 2


def _pair_listed(source: Source, images: list[str]) -> dict[str, str]:
    """The listed images, each with its label file, or with "" if it has none."""
    pairs, root = {image: _label_of(image) for image in images}, source.path.parent
    if any(pairs.values()) and source.image_dir.is_relative_to(root):
        return pairs
    # The labels may have been exported without their images. Pair them by name.
    files = list(walk_files(root))
    texts = [f for f in files if suffix_of(f) == ".txt" and _EXPORTED.match(relative(f, root))]
    labels = per_image.by_folder(texts, _is_labels)
    finder = per_image.ImageFinder(labels, source.image_dir, dict.fromkeys([*images, *files]))
    for file in finder.files:
        finder.find(file)
    exported = {image: finder.label_of.get(image, "") for image in images}
    return exported if any(exported.values()) else pairs


def _label_of(image: str) -> str:
    """Ultralytics' and Darknet's rule: in `labels` for the last `images`, or beside the image."""
    beside = os.path.splitext(image)[0] + ".txt"
    mirrored = re.sub(r"^(.*[/\\])(?:images|JPEGImages)(?=[/\\])", r"\1labels", beside)
    return next(filter(os.path.isfile, (mirrored, beside)), "")


def _add_lines(labels: Collector, file: str, names: ClassNames, width: int, height: int) -> None:
    for row, line in enumerate(base.read_text(file).splitlines(), 1):
        if not (fields := line.split()):
            continue
        try:
            label, values = _parse(fields[:5] if names.keypoints else fields, names)
        except ValueError as cause:
            raise UserError(f"{file}: line {row}, {line.strip()[:80]!r}, {cause}.") from None
        if len(fields) == 6:
            labels.count("lines whose sixth value, such as a score, is ignored")
        if len(values) == 4:
            x1, y1, x2, y2 = geometry.around(*values)
            labels.add_box(label, (x1 * width, y1 * height, x2 * width, y2 * height))
        else:
            labels.count(f"polygons and {base.ROTATED}")
            outline = np.reshape(values, (-1, 2)) * (width, height)
            labels.add_shape(label, outline.round(2).ravel().tolist())


def _parse(fields: list[str], names: ClassNames) -> tuple[int, list[float]]:
    """A line's class, and its coordinates. A ValueError says what is wrong with it."""
    try:
        label, *values = map(float, fields[:5] if len(fields) == 6 else fields)
    except ValueError:
        raise ValueError("must hold only numbers and spaces, such as '0 0.5 0.5 0.2 0.1'") from None
    if len(values) < 4 or len(values) % 2:
        raise ValueError(
            "must be 'class x y width height', or a class and a polygon's x y pairs. If it has "
            "keypoints, set kpt_shape in data.yaml"
        )
    if not (min(values) > -1 and max(values) < 2) or math.isnan(sum(values)):
        raise ValueError("is not in 0-1 fractions of the image. Divide pixels by the image's size")
    if label < 0 or not label.is_integer():
        raise ValueError("does not start with a class number. Number the classes from 0")
    if names.names and label not in names.names:
        known = f"only 0 to {max(names.names)}" if label > max(names.names) else "no such class"
        raise ValueError(
            f"has class {label:.0f}, but {names.files[0]} lists {known}. Add the class there, or "
            "number the classes from 0"
        )
    return int(label), values
