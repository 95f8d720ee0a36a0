"""Counts the images and label files that no split uses, each with its reason."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache

from .folder import Folder
from .notes import EXAMPLES, Note
from .paths import is_image, list_folder, stem_of, suffix_of, walk_files

LABEL_SUFFIXES = (".csv", ".json", ".labels", ".names", ".txt", ".xml", ".yaml", ".yml")
_OUR_SET = "files of a dataset that reppoints wrote (to use them, give their folder as --data)"


def unused_files(folder: Folder, used: Iterable[str], reasons: Mapping[str, str]) -> list[Note]:
    """A note for each reason why files are not used.

    Args:
        used: The images and the label files of the splits.
        reasons: Why each label file or folder was skipped.
    """
    real_folder = cache(os.path.realpath)

    def real(path: str) -> str:
        parent, _, name = path.rpartition(os.sep)
        return real_folder(parent) + os.sep + name

    used = set(map(real, used))
    images = set(filter(is_image, used))
    stems = set(map(stem_of, images))
    image_folders = {path.rpartition(os.sep)[0] for path in images}
    # Where the label files of single images lie, and their suffix.
    per_image = {_kind(path) for path in used - images if stem_of(path) in stems}
    ours = {file for our_set in folder.our_sets for file in walk_files(our_set)}
    files = {real(file): file for file in (*folder.files, *sorted(ours))}
    # The labels may point to folders that lie elsewhere. What else is in those is counted too.
    listed = {path.rpartition(os.sep)[0] for path in files}
    for other in sorted(image_folders.union(parent for parent, _ in per_image) - listed):
        files |= {file: file for file in list_folder(other)[1]}
    unused = {path: file for path, file in files.items() if path not in used and _counts(file)}

    cases = defaultdict(list)
    for path, file in unused.items():
        if file in ours:
            reason = _OUR_SET
        elif is_image(file) and os.path.dirname(path) in image_folders:
            reason = "images that the labels do not list (not used)"
        elif is_image(file):
            reason = "images in folders that no split reads (not used)"
        elif known := reasons.get(file) or reasons.get(os.path.dirname(file)):
            reason = known
        elif stem_of(file) in stems:
            reason = "extra label files for images that already have one (not used)"
        elif _kind(path) in per_image:
            reason = "label files with no image in any split (not used)"
        else:
            reason = "other files that are not labels of a split (not used)"
        cases[reason].append(file)
    return [
        Note(reason, len(own), tuple(folder.name_of(file) for file in own[:EXAMPLES]))
        for reason, own in cases.items()
    ]


def _kind(path: str) -> tuple[str, str]:
    return path.rpartition(os.sep)[0], suffix_of(path)


def _counts(file: str) -> bool:
    is_notice = stem_of(file).lower().partition(".")[0] in ("readme", "license")
    return is_image(file) or (suffix_of(file) in LABEL_SUFFIXES and not is_notice)
