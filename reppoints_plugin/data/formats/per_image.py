"""Pairs label files with images, for the formats that have a label file for each image."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path

from ...errors import UserError
from ..folder import Folder, role_below, role_of
from ..paths import ImageIndex, only_image, stem_of, suffix_of, walk_files
from .base import Found, Source, image_name, read_bytes

NO_ROLE = "other"  # as a subset: the folders whose names indicate no split
# A label folder's images are looked for in this order: in the same path with a name from
# `LABEL_FOLDERS` replaced by one from `IMAGE_FOLDERS`, in the folder itself, and in its `images`.
LABEL_FOLDERS = ("labels", "annotations", "labeltxt", "annfiles")
IMAGE_FOLDERS = ("images", "JPEGImages")

ByFolder = dict[str, list[str]]


def find_folders(folder: Folder, files: list[str], is_labels: Callable[[str], bool]) -> list[Found]:
    """A source for each split, from the folders where one of `files` passes `is_labels`."""
    by_role: dict[str | None, ByFolder] = defaultdict(dict)
    for parent, own in by_folder(files, is_labels).items():
        by_role[folder.role(parent)][parent] = own

    found = []
    for role, labels in by_role.items():
        top = folder.images or folder.root
        homes = _image_folders(labels, folder.index, top)
        _refuse_copied_folders(labels, homes, folder.index)
        path, subset = Path(os.path.commonpath(list(homes))), None
        others = (parent for other in by_role if other != role for parent in by_role[other])
        if any(Path(parent).is_relative_to(path) for parent in others):
            path, subset = folder.root, role or NO_ROLE
        image_dir = os.path.commonpath([h for own in homes.values() for h in own] or [str(top)])
        found.append(Found(Source(path, Path(image_dir), subset), role))
    return found


def by_folder(files: Iterable[str], is_labels: Callable[[str], bool]) -> ByFolder:
    """The files of each folder where at least one passes `is_labels`."""
    groups = defaultdict(list)
    for file in files:
        groups[file.rpartition(os.sep)[0]].append(file)
    return {parent: own for parent, own in groups.items() if any(map(is_labels, own))}


def label_files(source: Source, suffix: str, is_labels: Callable[[str], bool]) -> ByFolder:
    """The label files of a source that is a folder."""
    files = (file for file in walk_files(source.path) if suffix_of(file) == suffix)
    return {
        parent: own
        for parent, own in by_folder(files, is_labels).items()
        if source.subset in (None, role_below(source.path, parent) or NO_ROLE)
        # A link from one split's folder to another's does not join them.
        and (parent == str(source.path) or not _are_two_splits(parent, os.path.realpath(parent)))
    }


def set_folder(labels: Path, holds_images: bool) -> Path:
    """The folder of a dataset of which only a label folder is known, such as `labels/train`."""
    folder = labels
    while folder.name.lower() in (*LABEL_FOLDERS, "images") or role_of(folder.name):
        folder = folder.parent
    return labels.parent if folder == labels and not holds_images else folder


class ImageFinder:
    """Finds the image of each label file. No image gets two label files."""

    def __init__(self, labels: ByFolder, image_dir: Path, images: Iterable[str] = ()) -> None:
        self._image_dir = image_dir
        self._index = ImageIndex(images or walk_files(image_dir))
        self._homes = _image_folders(labels, self._index, image_dir)
        self._other_folders = self._index.folders.difference(*self._homes.values())
        self.files = [file for folder in self._homes for file in labels[folder]]  # no backups
        self._stems = set(map(stem_of, self.files))
        self.label_of: dict[str, str] = {}  # for each image that `find` has found

    def find(self, file: str, stated_name: str = "") -> str | None:
        """The path of a label file's image, which may be missing. None if another file labels it.

        The file's own name has priority over the image name inside it, which becomes wrong when
        files are renamed or copied.
        """
        homes, stem = self._homes[file.rpartition(os.sep)[0]], stem_of(file)
        stated_name = image_name(stated_name)
        named = self._index.named(stem) or self._index.named(stem_of(stated_name))
        places = [home for home in homes if home in named] or _nearest(
            os.path.dirname(file), self._other_folders.intersection(named), self._image_dir
        )
        images = [image for place in places for image in named[place]]
        if len(images) > 1:
            images = [i for i in images if stem_of(i) == stem] or images
            images = [i for i in images if suffix_of(i) == suffix_of(stated_name)] or images
        if not (image := only_image(file, images)):
            suffix = os.path.splitext(stated_name)[1] or ".jpg"
            return os.path.join(homes[0] if homes else self._image_dir, stem + suffix)
        if stem_of(image) != stem and stem_of(image) in self._stems:
            return None
        first = self.label_of.setdefault(image, file)
        if first != file and read_bytes(first) != read_bytes(file):
            raise UserError(
                f"{image}: both {first} and {file} could be its labels, and they differ. "
                "Move the wrong one away."
            )
        return image if first == file else None


def pair_folders(source: Source, labels: ByFolder) -> dict[str, str]:
    """Map each image that has a label file to that file."""
    finder = ImageFinder(labels, source.image_dir)
    for file in finder.files:
        finder.find(file)
    if not finder.label_of:
        raise UserError(
            f"{source.path}: no image in {source.image_dir} has the name of a label file. "
            "Give the images' folder with --images DIR."
        )
    return finder.label_of


def _image_folders(labels: ByFolder, index: ImageIndex, top: Path) -> ByFolder:
    """For each label folder, the folders of its images. Backups of labels are left out."""
    homes: ByFolder = {}
    for folder, files in labels.items():
        for place in filter(index.folders.__contains__, _usual_places(Path(folder))):
            if any(place in index.named(stem_of(file)) for file in files):
                homes.setdefault(folder, [place])
    unplaced = {f: set(map(stem_of, files)) for f, files in labels.items() if f not in homes}
    placed = {stem_of(file) for folder in homes for file in labels[folder]} if unplaced else set()
    for folder, stems in unplaced.items():
        # A folder in an unusual place is a backup if a usual folder labels the same images.
        if stems.isdisjoint(placed):
            homes[folder] = _nearest(folder, set().union(*map(index.named, stems)), top)
    return homes


def _usual_places(folder: Path) -> list[str]:
    places = [
        parent.with_name(name) / folder.relative_to(parent)
        for parent in (folder, *folder.parents)
        if parent.name.lower() in LABEL_FOLDERS
        for name in IMAGE_FOLDERS
    ]
    return list(map(str, [*places, folder, folder / "images"]))


def _nearest(labels: str, image_folders: set[str], top: Path) -> list[str]:
    """The folders whose paths share the most names with `labels`, but never another split's."""
    ranks = {
        folder: (len(set(Path(folder).parts) & set(Path(labels).parts)), folder == str(top))
        for folder in sorted(image_folders)
        if not _are_two_splits(folder, labels)
    }
    best = max(ranks.values(), default=None)
    return [folder for folder, rank in ranks.items() if rank == best]


def _are_two_splits(*folders: str) -> bool:
    """Whether two paths belong to different splits, judged by the names that differ."""
    first, second = (Path(folder).parts[::-1] for folder in folders)
    own = role_of("", *(name for name in first if name not in second))
    other = role_of("", *(name for name in second if name not in first))
    return bool(own and other and own != other)


def _refuse_copied_folders(labels: ByFolder, homes: ByFolder, index: ImageIndex) -> None:
    """A split's folders are joined, so a backup that has the images too would double it."""
    by_content: dict[int, str] = {}
    for folder, own in homes.items():
        if len(homes) == 1 or len(own) != 1:
            continue
        images = (i for f in labels[folder] for i in index.named(stem_of(f)).get(own[0], ()))
        first_images = tuple((stem_of(image), read_bytes(image)) for image in islice(images, 3))
        if (other := by_content.setdefault(hash(first_images), own[0])) != own[0]:
            raise UserError(
                f"The first few image files in {other} and in {own[0]} are identical, so one "
                "folder may be a backup. Move it away, or give each folder as its own --data."
            )
