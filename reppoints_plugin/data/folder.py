"""The folder that `--data` names: its files, the names of its splits, and its images."""

import os
import re
from collections.abc import Sequence
from functools import cache, cached_property
from pathlib import Path

from .paths import ImageIndex, list_folder, walk_files

SPELLINGS = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation"),
    "test": ("test", "testing"),
    "eval": ("eval", "evaluation", "dev"),  # used for validation if there is no val split
}
_ROLES = {word: role for role, words in SPELLINGS.items() for word in words}
# The usual folders of a split's images, relative to the label file's folder or to a parent of it.
_IMAGE_PLACES = (
    "images/{split}",  # CVAT, Datumaro
    "{split}/images",
    "{split}",  # official COCO
    "images",  # Label Studio
    "JPEGImages",  # Pascal VOC
    ".",  # Roboflow
)
_SAMPLE = 40  # how many images are looked for in each folder


def role_of(*names: str) -> str | None:
    """The split that a file's name or its folders' names indicate. Give the nearest name first.

    A folder called `train` counts before one that only has that word in its name.
    """
    for name in names[:1] + tuple(sorted(names[1:], key=lambda name: name.lower() not in _ROLES)):
        words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
        roles = {_ROLES[word.lower()] for word in words if word.lower() in _ROLES}
        if len(roles) > 1:
            roles.discard("eval")
        if roles:
            return roles.pop() if len(roles) == 1 else None
    return None


def role_below(root: str | Path, folder: str | Path, name: str = "") -> str | None:
    """The split of a file with this `name` in `folder`. Folders above `root` do not count."""
    return role_of(name, *reversed(Path(folder).relative_to(root).parts))


class Folder:
    """The folder or the one label file that the user gave, and the images' folder if given."""

    def __init__(self, given: Path, images: Path | None = None) -> None:
        self.given = given
        self.root = given if given.is_dir() else given.parent
        self.images = images
        self.our_sets: list[str] = []  # folders of datasets that we wrote, which `files` lacks
        self.files = list(walk_files(given, self.our_sets)) if given.is_dir() else [str(given)]

    def ending(self, *suffixes: str) -> list[str]:
        return [file for file in self.files if file.lower().endswith(suffixes)]

    def role(self, path: str | Path, name: str = "") -> str | None:
        """The split of a label file with this `name` in the folder `path`."""
        return role_below(self.root, path, name)

    def name_of(self, path: str | Path) -> str:
        """A path relative to the root, for messages. The path may be outside the root."""
        shared = Path(path).drive == self.root.drive
        return Path(os.path.relpath(path, self.root) if shared else path).as_posix()

    @cached_property
    def index(self) -> ImageIndex:
        """Every image that labels may belong to."""
        top = self.images or self.root
        return ImageIndex(self.files if top == self.given else walk_files(top))

    def image_dir(self, labels: Path, role: str | None, stems: Sequence[str], *names: str) -> Path:
        """The folder with the images of the label file `labels`.

        This is the usual folder that has most of them. If none has any, the whole root is searched.

        Args:
            role: The split that the labels belong to.
            stems: The images' names in the labels, without suffixes.
            names: Other names that the split's folder may have.
        """
        # One file may be given as `annotations/train.json`, with its images beside its folder.
        highest = self.root if self.given == self.root else self.root.parent
        bases = [self.images] if self.images else labels.parents
        bases = [base for base in bases if self.images or base.is_relative_to(highest)]
        # Pictures in an annotations folder are masks, unless there are no others.
        bases.sort(key=lambda base: base.name.lower() == "annotations")
        splits = (*names, *SPELLINGS.get(role or "", ())) or (".",)
        places = [b / p.format(split=s) for b in bases for p in _IMAGE_PLACES for s in splits]

        @cache
        def images_in(folder: str) -> ImageIndex:
            return ImageIndex(list_folder(folder)[1] if os.path.isdir(folder) else [])

        def holds(place: Path, stem: str) -> bool:
            folder, name = os.path.split(os.path.join(place, stem))
            return bool(images_in(folder).named(name))

        sample = stems[:: len(stems) // _SAMPLE + 1]
        for wanted in (sample, [os.path.basename(stem) for stem in sample]):
            hits = {place: sum(holds(place, stem) for stem in wanted) for place in places}
            if any(hits.values()):
                return max(hits, key=hits.__getitem__)
        top = self.images or self.root
        holding = {folder for stem in stems for folder in self.index.named(os.path.basename(stem))}
        own = [folder for folder in holding if not role or role_below(top, folder) in (None, role)]
        return Path(os.path.commonpath(own or [str(top)]))
