"""What the formats with one label file for each image share."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

from ..folder import Folder, role_of
from ..paths import FileIndex, relative, stem_of, walk_files, walk_images
from .base import Found, Source

NO_ROLE = "other"


def find_folders(folder: Folder, files: list[str], is_labels: Callable[[str], bool]) -> list[Found]:
    """A source for each split, from the folders where a few of `files` pass `is_labels`."""
    by_folder = defaultdict(list)
    for file in files:
        by_folder[os.path.dirname(file)].append(file)
    by_role = defaultdict(list)
    for parent, own in by_folder.items():
        if any(map(is_labels, own[:: len(own) // 10 + 1])):
            by_role[folder.role(parent)].append(parent)

    found = []
    for role, parents in by_role.items():
        path, subset = Path(os.path.commonpath(parents)), None
        others = (parent for other in by_role if other != role for parent in by_role[other])
        if any(Path(parent).is_relative_to(path) for parent in others):
            path, subset = folder.root, role or NO_ROLE
        stems = [os.path.splitext(relative(f, path))[0] for p in parents for f in by_folder[p]]
        image_dir = folder.image_dir(path, role, stems, path.name)
        found.append(Found(Source(path, image_dir, subset), role))
    return found


def in_subset(files: Iterable[str], root: Path, subset: str | None) -> list[str]:
    """Those of `files` whose folders, below `root`, spell the split `subset`."""

    @cache
    def role(parent: str) -> str:
        return role_of("", *reversed(Path(parent).relative_to(root).parts)) or NO_ROLE

    return [file for file in files if subset is None or role(os.path.dirname(file)) == subset]


def label_files(source: Source, suffix: str) -> list[str]:
    files = (file for file in walk_files(source.path) if file.lower().endswith(suffix))
    return in_subset(files, source.path, source.subset)


class ImageFinder:
    """Finds the image of a label file."""

    def __init__(self, labels: Path, image_dir: Path, files: Iterable[str]) -> None:
        self.labels, self.image_dir = labels, image_dir
        self.index = FileIndex(image_dir, walk_images(image_dir))
        self.taken = set(map(stem_of, files))

    def name(self, label_file: str, stated_name: str) -> str:
        """The image's name below the image folder, or a name to report a missing one under.

        The label file's own name comes first: the one inside it goes stale when files are renamed
        or copied, and may then be that of an image with labels of its own.
        """
        own_stem = os.path.splitext(relative(label_file, self.labels))[0]
        stated_stem, suffix = os.path.splitext(stated_name.strip().replace("\\", "/"))
        path = self.index.find(own_stem, suffix) or self.index.find(own_stem)
        if not path and os.path.basename(stated_stem) not in self.taken:
            path = self.index.find(stated_stem, suffix)
        return relative(path, self.image_dir) if path else own_stem + (suffix or ".jpg")
