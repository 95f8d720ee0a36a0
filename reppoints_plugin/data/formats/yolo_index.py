"""The files that describe a YOLO set: data.yaml, lists of images, and lists of class names."""

import os
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from ...errors import UserError
from ..folder import role_of
from ..notes import Note, note
from ..paths import locate_images, stem_of, walk_files, walk_images
from . import base
from .base import Source

YAML = (".yaml", ".yml")
_KEYS = {"train": ("train",), "val": ("val", "valid", "validation"), "test": ("test",)}
_NOTHING = ("", "null", "None", "~")


class ClassNames(NamedTuple):
    path: Path
    names: list[str]  # empty where no file gives them
    keypoints: bool = False  # whether they follow each line's box


def splits_in(path: Path, images: Path | None) -> tuple[dict[str, list[str]], list[Note]]:
    """The images of each split that a data.yaml names. Any other YAML file has none."""
    content = _description(path)
    splits: dict[str, list[str]] = {}
    lost, repeated = [], []
    for key in _KEYS:
        if entries := _entries(content, key):
            found = _images_of_entries(path, content, entries, images)
            if not found:
                lost.append(f"{key}: {', '.join(entries)}")
            elif found == splits.get("train"):
                repeated.append(key)
            else:
                splits[key] = found
    if splits and _entries(content, "train") and "train" not in splits:
        return {}, []  # The folders' names tell more than this file does.
    notes = note(f"splits in {path.name} that have no images, not used", lost)
    return splits, notes + note(f"splits in {path.name} that repeat train, not used", repeated)


def images_of(source: Source) -> list[str]:
    """The images of one split of a data.yaml, or of a list."""
    if source.path.suffix.lower() not in YAML:
        return listed_images(source.path, source.image_dir)
    content = _description(source.path)
    entries = _entries(content, source.subset or "train")
    folders = (None, source.image_dir, *source.image_dir.parents[:3])
    for images in folders:  # until they are found where `find` found them
        found = _images_of_entries(source.path, content, entries, images)
        if found and all(image.startswith(os.path.join(source.image_dir, "")) for image in found):
            return found
    raise UserError(
        f"{source.path}: its {source.subset or 'train'} split has no images in {source.image_dir}. "
        "Correct its paths, or give the images' folder with --images DIR."
    )


def listed_images(path: Path, images: Path | None) -> list[str]:
    """The images in a list, whose paths are often another machine's or another folder's."""
    lines = (line.strip().replace("\\", "/") for line in base.read_text(path).splitlines())
    root = images or path.parent

    @cache
    def folder_of(stated: str) -> str:
        return str(_resolve(stated, [root] if images else [root, root.parent]) or root / stated)

    names = [os.path.split(line) for line in dict.fromkeys(lines) if line]
    paths = [os.path.join(folder_of(folder), name) for folder, name in names]
    return list(dict.fromkeys(locate_images(root, paths)))


def class_names(path: Path) -> ClassNames:
    """The names in `path` if it is a data.yaml, or else in the nearest file that has them."""
    start = path if path.is_dir() else path.parent
    nearby = [Path(f) for folder in (start, *start.parents[:3]) for f in walk_files(folder, 0)]
    if path.is_dir():
        nearby += [Path(file) for file in walk_files(path, 2) if _is_name_list(file)]
    for file in [path, *nearby]:
        content = _description(file) if file.suffix.lower() in YAML else {}
        if content.get("names"):
            names = _names_in(file, content["names"])
        elif _is_name_list(str(file)):
            names = _lines(file)
        else:
            continue
        if not all(names):
            raise UserError(f"{file}: class {names.index('')} has no name. Name or remove it.")
        return ClassNames(file, names, "kpt_shape" in content)
    return ClassNames(path, [])


def is_description(file: str) -> bool:
    """Whether a text file among the labels is a list of classes or images, or a README."""
    stem = stem_of(file).lower()
    is_list = stem.isalpha() and role_of(stem) is not None
    return is_list or _is_name_list(file) or stem.startswith(("readme", "license"))


def _is_name_list(file: str) -> bool:
    name = os.path.basename(file).lower()
    return name in ("classes.txt", "labels.txt", "_darknet.labels") or name.endswith(".names")


def _lines(file: Path) -> list[str]:
    return [line.strip() for line in base.read_text(file).strip().splitlines()]


def _description(path: Path) -> dict[str, Any]:
    if not base.begins_with(path, "names", "nc:", "train:"):
        return {}
    text = base.read_text(path)
    try:
        # This loader builds only text, lists and dicts, so a class named 'no' or '1.10' stays so.
        content = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        cause = " ".join(str(error).split())
        raise UserError(f"{path}: not valid YAML ({cause}). Correct it.") from None
    return content if isinstance(content, dict) and content.keys() & {"names", "nc"} else {}


def _names_in(path: Path, names: Any) -> list[str]:
    if isinstance(names, dict):
        names = [names.get(str(number)) for number in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise UserError(
            f"{path}: 'names' is neither a list of names nor one for each number from 0. "
            "Write it as names: [cat, dog]."
        )
    return [name.strip() for name in names]


def _entries(content: dict[str, Any], key: str) -> list[str]:
    value: Any = next((content[word] for word in _KEYS.get(key, ()) if word in content), [])
    entries = value if isinstance(value, list) else [value]
    return [entry for entry in entries if isinstance(entry, str) and entry not in _NOTHING]


def _images_of_entries(
    path: Path, content: dict[str, Any], entries: list[str], images: Path | None
) -> list[str]:
    # The file's own folder comes before its `path:`, which in a copy still names the original.
    roots = [path.parent]
    if isinstance(stated := content.get("path"), str):
        roots += filter(None, [_resolve(stated, [path.parent, path.parent.parent, Path.cwd()])])
    found: list[str] = []
    for entry in entries:
        is_list = entry.lower().endswith(".txt")
        place = _resolve(entry, [images] if images and not is_list else roots)
        if place and is_list:
            found += listed_images(place, images)
        elif place:
            found += walk_images(place) if place.is_dir() else [str(place)]
    return list(dict.fromkeys(found))


def _resolve(stated: str, roots: list[Path]) -> Path | None:
    """Where a stated path is: below one of `roots`, as it stands, or with fewer of its folders."""
    parts = [part for part in stated.replace("\\", "/").split("/") if part not in ("", ".", "..")]
    # Roboflow writes '../train/images' for a folder beside the file, so '..' is tried second.
    places = [root.joinpath(*parts) for root in roots if parts]
    places += [root / os.path.expanduser(stated.replace("\\", "/")) for root in roots]
    for start in range(1, len(parts)):
        # A split that is not here must not be taken for a folder with all the images.
        if role_of("", *parts[start:][::-1]) == role_of("", *parts[-2:][::-1]):
            places += [root.joinpath(*parts[start:]) for root in roots]
    return next((Path(os.path.normpath(place)) for place in places if os.path.exists(place)), None)
