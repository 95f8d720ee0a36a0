"""A data folder as the formats search it: its files, its splits' names, and where images are."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from .paths import is_image, stem_of, walk_files, walk_images

SPELLINGS = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation"),
    "test": ("test", "testing"),
    "eval": ("eval", "evaluation", "dev"),  # validation, where no file has that name
}
_ROLES = {word: role for role, words in SPELLINGS.items() for word in words}
_SAMPLE = 40


def role_of(*names: str) -> str | None:
    """The split that the names of a file and of its folders spell, nearest first.

    A name that is a split's own counts before one that only holds it as a word.
    """
    for name in names[:1] + tuple(sorted(names[1:], key=lambda name: name.lower() not in _ROLES)):
        words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
        roles = {_ROLES[word.lower()] for word in words if word.lower() in _ROLES}
        if len(roles) > 1:
            roles.discard("eval")
        if roles:
            return roles.pop() if len(roles) == 1 else None
    return None


class Folder:
    """What the user pointed at.

    Args:
        given: A folder, or one label file.
        images: Where the user says that the images are.
    """

    def __init__(self, given: Path, images: Path | None = None) -> None:
        self.given = given
        self.root = given if given.is_dir() else given.parent
        self.images = images
        self._stems: dict[str, set[str]] = {}

    @cached_property
    def files(self) -> list[str]:
        return list(walk_files(self.root)) if self.given == self.root else [str(self.given)]

    def ending(self, *suffixes: str) -> list[str]:
        return [file for file in self.files if file.lower().endswith(suffixes)]

    def role(self, path: str | Path, name: str = "") -> str | None:
        """The split of a label file with this `name` in the folder `path`."""
        return role_of(name, *reversed(Path(path).relative_to(self.root).parts))

    @cached_property
    def images_by_stem(self) -> dict[str, list[str]]:
        walked = self.images is None and self.given == self.root
        found = defaultdict(list)
        for path in (
            filter(is_image, self.files) if walked else walk_images(self.images or self.root)
        ):
            found[stem_of(path)].append(path)
        return dict(found)

    def image_dir(self, labels: Path, role: str | None, stems: Sequence[str], *names: str) -> Path:
        """The folder with the images of the label file or folder `labels`.

        Args:
            role: The split that the labels belong to.
            stems: The images' names in the labels, without suffixes. Empty if they are unknown.
            names: Other names that the folder may have.
        """
        names = (*names, *SPELLINGS.get(role or "", ()))
        forms = ("images/{}", "{}/images", "{}")
        places = [*(f.format(name) for name in names for f in forms), "images", "JPEGImages", "."]
        start = labels if labels.is_dir() else labels.parent
        bases = [self.images] if self.images else [start, *start.parents]
        top = self.images or self.root
        if top.name.lower() == "annotations" and not self.images:
            top = top.parent
        # Pictures in an annotations folder are masks, unless there are no others.
        inside = [base for base in bases if base.is_relative_to(top)]
        inside.sort(key=lambda base: base.name.lower() == "annotations")
        usual = [base / place for base in inside for place in places]
        above = [base / place for base in bases[len(inside) :][:3] for place in places]

        sample = stems[:: len(stems) // _SAMPLE + 1]
        best = self._best(usual, sample, least=1)
        if sample and best is None:
            # Anywhere below the given folder, and last, in the usual places above it.
            holding = self._holding(sample, role)
            most = 0.9 * len(sample)
            best = self._best(holding, sample, most) or self._best(above, sample, most)
            if best is None and holding:
                best = Path(os.path.commonpath(holding))
        return best or next((folder for folder in usual if any(walk_images(folder))), top)

    def _holding(self, stems: Sequence[str], role: str | None) -> list[Path]:
        """The folders with an image of one of these names, but for those of other splits."""
        top = self.images or self.root
        paths = (path for s in stems for path in self.images_by_stem.get(os.path.basename(s), []))
        return [
            folder
            for folder in sorted({Path(path).parent for path in paths})
            if role is None or role_of("", *folder.relative_to(top).parts[::-1]) in (None, role)
        ]

    def _best(self, folders: list[Path], stems: Sequence[str], least: float) -> Path | None:
        """The first folder that holds the most of `stems`, with their own folders or without."""
        for wanted in (stems, [os.path.basename(stem) for stem in stems]):
            hits = [sum(self._holds(folder, stem) for stem in wanted) for folder in folders]
            if hits and max(hits) >= least:
                return folders[hits.index(max(hits))]
        return None

    def _holds(self, folder: Path, stem: str) -> bool:
        parent, name = os.path.split(os.path.join(folder, stem))
        if parent not in self._stems:
            images = walk_images(parent, depth=0) if os.path.isdir(parent) else ()
            self._stems[parent] = set(map(stem_of, images))
        return name in self._stems[parent]
