"""The files that describe a YOLO set: data.yaml, lists of images, and lists of class names."""

import os
import re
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
    entries = {key: own for key in _KEYS if (own := _entries(content, key))}
    splits = {key: _images_of_entries(path, content, own, images) for key, own in entries.items()}
    if splits.get("train") == []:
        return {}, []  # The folders' names tell more than this file does.
    lost = [f"{key}: {', '.join(entries[key])}" for key in splits if not splits[key]]
    notes = note(f"splits in {path.name} that have no images, not used", lost)
    return {key: found for key, found in splits.items() if found}, notes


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
    """The names in `path` if it is a data.yaml, or else in the nearest files that have them."""
    for place in (path, *path.parents[:4]):
        files = walk_files(place, 6 if place == path else 0) if place.is_dir() else [str(place)]
        likely = (file for file in files if _is_name_list(file) or file.lower().endswith(YAML))
        found = [names for names in map(_class_names_in, likely) if names.names]
        # Darknet's own folder also has the names of COCO, VOC and others.
        found = [names for names in found if names.path.name == "obj.names"] or found
        if not found:
            continue
        best = max(found, key=lambda names: (len(names.names), names.path.suffix in YAML))
        if not all(best.names):
            raise UserError(
                f"{best.path}: class {best.names.index('')} has no name. Name or remove it."
            )
        for other in found:
            if other.names != best.names[: len(other.names)]:
                raise UserError(
                    f"{best.path} and {other.path} name the classes differently, and either may "
                    "belong to these labels. Keep one, and number every label by it."
                )
        return best
    return ClassNames(path, [])


def _class_names_in(file: str) -> ClassNames:
    content = _description(Path(file)) if file.lower().endswith(YAML) else {}
    names = content.get("names") or []
    if _is_name_list(file):
        names = base.read_text(file).strip().splitlines()
    elif isinstance(names, dict):
        names = [names.get(str(number)) for number in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise UserError(
            f"{file}: 'names' is neither a list of names nor one for each number from 0. "
            "Write it as names: [cat, dog]."
        )
    return ClassNames(Path(file), [name.strip() for name in names], "kpt_shape" in content)


def is_description(file: str) -> bool:
    """Whether a text file among the labels is a list of classes or images, or a README."""
    stem = stem_of(file).lower()
    is_list = stem.isalpha() and role_of(stem) is not None
    return is_list or _is_name_list(file) or stem.startswith(("readme", "license"))


def _is_name_list(file: str) -> bool:
    name = os.path.basename(file).lower()
    return name in ("classes.txt", "labels.txt", "_darknet.labels") or name.endswith(".names")


def _description(path: Path) -> dict[str, Any]:
    if not base.begins_with(path, "names", "nc:", "train:"):
        return {}
    text = base.read_text(path)
    try:
        # This loader builds only text, lists and dicts, so a class named 'no' or '1.10' stays so.
        content = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        if not re.search(r"^\W*(names|nc)\b", text, re.MULTILINE):  # another program's file
            return {}
        cause = " ".join(str(error).split())
        raise UserError(f"{path}: not valid YAML ({cause}). Correct it.") from None
    return content if isinstance(content, dict) and content.keys() & {"names", "nc"} else {}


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
