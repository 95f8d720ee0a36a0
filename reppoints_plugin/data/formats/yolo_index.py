"""The files that describe a YOLO set: data.yaml, lists of images, and lists of class names."""

import os
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from ...errors import UserError
from ..folder import SPELLINGS, role_of
from ..paths import is_image, list_folder, locate_images, suffix_of, walk_files
from ..records import id_key
from . import base

YAML = (".yaml", ".yml")
_NAME_LISTS = ("classes.txt", "labels.txt", "_darknet.labels")
# Darknet's folder also has the names of other datasets, and Label Studio's classes.txt need not
# be in the order of the ids. So these files win over the others.
_FIRST_CHOICE = ("obj.names", "notes.json")
# Roboflow writes this for a folder beside the file, and also for a split that it did not export.
_ROBOFLOW_ENTRY = re.compile(r"\.\./(train|valid|test)/images")


class ClassNames(NamedTuple):
    files: list[str]  # that give these names; the first has them all
    names: dict[int, str]
    keypoints: bool = False  # whether they follow each line's box


class Listed(NamedTuple):
    """The images of one split of a data.yaml, or of a list."""

    images: list[str]
    folders: list[str]  # that hold them
    lists: list[str]  # that name them


def entries_of(path: Path) -> dict[str, list[str]]:
    """The folders and lists that a data.yaml names for each split. Other YAML files name none."""
    content, splits = _description(path), {}
    for split in ("train", "val", "test"):
        value: Any = next((content[word] for word in SPELLINGS[split] if word in content), [])
        entries = [e for e in (value if isinstance(value, list) else [value]) if isinstance(e, str)]
        if entries := [entry for entry in entries if entry not in ("", "null", "None", "~")]:
            splits[split] = list(dict.fromkeys(entries))
    return splits


def described_images(path: Path, split: str, image_dir: Path | None) -> Listed:
    """The images of one split of a data.yaml. With `image_dir`, only images in that folder."""
    # `path:` is taken from the file's folder, or as in Ultralytics from the working directory.
    # In a set that was copied from elsewhere it is often not there, and is then left out.
    stated = os.path.expanduser(str(_description(path).get("path") or ".").replace("\\", "/"))
    root = next(filter(os.path.isdir, [path.parent / stated, Path.cwd() / stated]), path.parent)
    found, places = Listed([], [], []), set()
    for entry in entries_of(path).get(split, []):
        is_list = suffix_of(entry) == ".txt"
        place = _resolve(entry, [root], None if is_list else image_dir)
        if place is None and _ROBOFLOW_ENTRY.fullmatch(entry) and split != "train":
            continue
        if place is None or place in places:
            where = f" in {image_dir}" if image_dir and not is_list else f" from {root}"
            raise UserError(
                f"{path}: '{split}:' names {entry}, which was not found{where}. Correct or remove "
                "that path, or give the images' folder with --images DIR."
            )
        places.add(place)
        if is_list:
            part = listed_images(Path(place), image_dir, root)
        elif os.path.isdir(place):
            part = Listed(list(filter(is_image, walk_files(place))), [place], [])
        else:
            part = Listed([place], [os.path.dirname(place)], [])
        for whole, more in zip(found, part, strict=True):
            whole += more
    return found


def listed_images(path: Path, image_dir: Path | None, *roots: Path) -> Listed:
    """The images in a list. Darknet's lists start their paths one folder above their own."""

    @cache
    def folder_of(stated: str) -> str:
        place = _resolve(stated, [path.parent, *roots, path.parent.parent], image_dir)
        return place or str((image_dir or path.parent) / stated)

    lines = (base.image_name(line) for line in base.read_text(path).splitlines())
    names = [os.path.split(line) for line in lines if line]
    paths = [os.path.join(folder_of(folder), name) for folder, name in names]
    images = locate_images(image_dir or path.parent, paths)
    return Listed(images, list(set(map(os.path.dirname, images))), [str(path)])


def _resolve(stated: str, roots: list[Path], image_dir: Path | None) -> str | None:
    """Where a stated path is. With `image_dir`, only a place in that folder counts."""
    stated = os.path.expanduser(stated.replace("\\", "/"))
    spellings = [stated]
    if _ROBOFLOW_ENTRY.fullmatch(stated):
        spellings = [stated.removeprefix("../"), stated]
    elif stated.startswith("../"):
        spellings.append(stated.removeprefix("../"))  # Ultralytics tries this too.
    if image_dir or not stated.startswith("../"):
        # Another machine's folders may come first. The rest must name the same split, or
        # `images` would be used for a missing `val/images`.
        parts = [part for part in stated.split("/") if part]
        role = role_of("", *parts[-2:][::-1])
        ends = (parts[start:] for start in range(len(parts)))
        spellings += ["/".join(end) for end in ends if role_of("", *end[-2:][::-1]) == role]
    roots = [*roots, image_dir, *image_dir.parents] if image_dir else roots
    for place in (os.path.normpath(root / spelling) for root in roots for spelling in spellings):
        if os.path.exists(place) and (not image_dir or Path(place).is_relative_to(image_dir)):
            return place
    return None


def class_names(path: Path, folders: Iterable[Path]) -> ClassNames:
    """The names in `path` if it is a data.yaml, or else those in the files of `folders`."""
    if suffix_of(path.name) in YAML and (own := _names_in(str(path))).names:
        return own
    files = [file for folder in sorted(folders) for file in list_folder(folder)[1]]
    files = [file for file in files if is_name_list(file) or suffix_of(file) in YAML]
    found = [names for names in map(_names_in, files) if names.names]
    found = [n for n in found if os.path.basename(n.files[0]) in _FIRST_CHOICE] or found
    found.sort(key=lambda names: (len(names.names), names.keypoints), reverse=True)
    for other in found[1:]:
        # labelImg appends each new class to its list, so an older list may be shorter.
        if not other.names.items() <= found[0].names.items():
            raise UserError(
                f"{found[0].files[0]} and {other.files[0]} name the classes differently. Keep only "
                "the file that matches the class numbers in your labels."
            )
    return found[0]._replace(files=[n.files[0] for n in found]) if found else ClassNames([], {})


def is_name_list(file: str) -> bool:
    name = file.rpartition(os.sep)[2].lower()
    return name in _NAME_LISTS or name in _FIRST_CHOICE or name.endswith(".names")


def _names_in(file: str) -> ClassNames:
    content = _description(Path(file)) if suffix_of(file) in YAML else {}
    names = content.get("names") or []
    try:
        if suffix_of(file) == ".json":
            if '"categories"' in base.start_of(file):
                names = {c["id"]: c["name"] for c in base.read_json(file)["categories"]}
        elif is_name_list(file):
            names = base.read_text(file).strip().splitlines()
        pairs = enumerate(names) if isinstance(names, list) else names.items()
        by_id = dict(sorted((int(id_key(number)), name.strip()) for number, name in pairs))
    except (AttributeError, LookupError, TypeError, ValueError):
        raise UserError(
            f"{file}: the class names cannot be read. In a data.yaml, write them as names: [cat, "
            "dog] or as names: {0: cat, 5: dog}."
        ) from None
    if unnamed := [number for number, name in by_id.items() if not name]:
        raise UserError(f"{file}: class {unnamed[0]} has no name. Name or remove it.")
    return ClassNames([file], by_id, "kpt_shape" in content)


def _description(path: Path) -> dict[str, Any]:
    """The content of a data.yaml. It is empty for another program's YAML file."""
    if not re.search(r"(^|[\n{,])\W*(names|nc)\W*:", base.start_of(path, None)):
        return {}
    try:
        # This loader builds only text, lists and dicts, so a class named 'no' or '1.10' stays so.
        content = yaml.load(base.read_text(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        cause = " ".join(str(error).split())
        raise UserError(f"{path}: the file is not valid YAML ({cause}). Correct it.") from None
    return content if isinstance(content, dict) and content.keys() & {"names", "nc"} else {}
