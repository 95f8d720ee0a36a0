"""Find the annotation files and the image folders of a data set."""

import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from ..errors import UserError
from .images import IMAGE_SUFFIXES
from .notes import listing
from .paths import walk_files
from .records import load_json

_SPELLINGS = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation"),
    "test": ("test", "testing"),
}
_SPLITS = {word: split for split, words in _SPELLINGS.items() for word in words}
# Official COCO keeps the labels of its other tasks in the same folder.
_OTHER_TASKS = ("captions_", "image_info_", "panoptic_", "person_keypoints_", "stuff_")
_ROBOFLOW_FILE = "_annotations.coco.json"
# A larger JSON file is taken for annotations unread, so that it is parsed only once.
_LARGE_FILE = 20_000_000


class Split(NamedTuple):
    ann_file: Path
    image_dir: Path
    part: str | None = None  # 'train' or 'val', when one file is divided by a fixed-seed split


def find_layout(root: str | Path) -> dict[str, Split]:
    """The splits under `root`, among 'train', 'val' and 'test'. `root` may also be one file.

    Training data that comes without validation data is divided; a test split is never used so.
    """
    root = Path(root).expanduser().resolve()
    if root.is_dir():
        files = _choose(root, _annotation_files(root))
    elif root.is_file() and root.suffix.lower() == ".json":
        files = {_split_of(root, root.parent) or "train": root}
        root = root.parent
    elif root.exists():
        raise UserError(f"{root}: not a folder or a COCO JSON file. Unpack it, or give its folder.")
    else:
        raise UserError(f"{root}: no such folder. Give the folder that holds images and labels.")

    top = root.parent if root.name.lower() == "annotations" else root
    splits = {name: Split(file, _image_dir(file, top)) for name, file in files.items()}
    if "train" in splits and "val" not in splits:
        splits |= {part: splits["train"]._replace(part=part) for part in ("train", "val")}
    return {name: splits[name] for name in _SPELLINGS if name in splits}


def _annotation_files(root: Path) -> list[Path]:
    files = sorted(Path(f) for f in walk_files(root, depth=2) if f.lower().endswith(".json"))
    found = [f for f in files if not f.name.startswith(_OTHER_TASKS) and _may_be_coco(f)]
    if found:
        return found
    suffixes = {Path(file).suffix.lower() for file in walk_files(root, depth=3)}
    if ".xml" in suffixes:
        seen = "it holds XML labels, as Pascal VOC does"
    elif ".txt" in suffixes and suffixes & IMAGE_SUFFIXES:
        seen = "it holds text labels, as YOLO does"
    elif files:
        seen = f"no COCO boxes are in {listing([file.name for file in files], 3)}"
    else:
        seen = "it holds no annotation file"
    raise UserError(f"{root}: {seen}, and COCO JSON is needed. Export the labels as COCO JSON.")


def _may_be_coco(file: Path) -> bool:
    try:
        if file.stat().st_size > _LARGE_FILE:
            with file.open("rb") as stream:
                return stream.read(1) != b"["  # a list of predictions
        content = load_json(file)
    except (OSError, UserError):
        return True  # A damaged file is not passed over: the reader says what is wrong with it.
    return isinstance(content, dict) and any(
        isinstance(content.get(key), list | dict) for key in ("images", "annotations")
    )


def _split_of(file: Path, root: Path) -> str | None:
    """The split that a file's name tells, or else the nearest folder's."""
    names = [file.stem, *reversed(file.parent.relative_to(root).parts)]
    if file.name == _ROBOFLOW_FILE and root.name in _SPLITS:
        names.append(root.name)
    for name in names:
        words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
        splits = {_SPLITS[word.lower()] for word in words if word.lower() in _SPLITS}
        if splits:
            return splits.pop() if len(splits) == 1 else None
    return None


def _choose(root: Path, files: list[Path]) -> dict[str, Path]:
    by_split = defaultdict(list)
    for file in files:
        by_split[_split_of(file, root)].append(file)
    # Beside a training file, one with no split in its name is the set before it was divided.
    unnamed = by_split.pop(None, [])
    if unnamed and "train" not in by_split:
        if by_split or len(unnamed) > 1:
            raise _ambiguous(root, "the training labels", files)
        return {"train": unnamed[0]}
    for split, candidates in by_split.items():
        if len(candidates) > 1:
            raise _ambiguous(root, f"the {split} split", candidates)
    return {split: candidates[0] for split, candidates in by_split.items() if split}


def _ambiguous(root: Path, role: str, candidates: list[Path]) -> UserError:
    names = listing([file.relative_to(root).as_posix() for file in candidates])
    return UserError(
        f"{root}: more than one file could be {role}: {names}. Keep one file for each split, "
        "with train, val or test in its name, or give the path of one file."
    )


def _image_dir(file: Path, top: Path) -> Path:
    """The folder nearest to `file` that holds images; one named after the split comes first."""
    split = _split_of(file, top)
    subsets = (file.stem.removeprefix("instances_"), *(_SPELLINGS[split] if split else ()))
    forms = ("images/{}", "{}/images", "{}")
    places = [*(form.format(subset) for subset in subsets for form in forms), "images", "."]
    bases = [base for base in file.parents if base.is_relative_to(top)]
    # Pictures in an annotations folder are masks, unless there are no others.
    for base in sorted(bases, key=lambda base: base.name.lower() == "annotations"):
        for folder in (base / place for place in places):
            if any(Path(f).suffix.lower() in IMAGE_SUFFIXES for f in walk_files(folder)):
                return folder
    return top
