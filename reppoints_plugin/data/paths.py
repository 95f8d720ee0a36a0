"""List the files of a dataset, and match the image names in label files to them."""

import os
import re
import unicodedata
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

from ..errors import UserError
from ..files import is_output
from .images import IMAGE_SUFFIXES
from .notes import listing

# The macOS archiver's copies, our default output folder, and mmengine's folder in a run.
_NOT_DATA = ("__MACOSX", "work_dirs", "vis_data")
# The commands whose files are never data, and those that write a whole dataset.
_RESULT_OWNERS = ("train", "test", "check", "predict")
PREDICTED = "predict.labels"  # not "predict", so that copied images and drawings stay apart
_SET_OWNERS = (PREDICTED, "demo")
# Label Studio puts this before the name of an uploaded file.
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")


def walk_files(root: str | Path, our_sets: list[str] | None = None) -> Iterator[str]:
    """The files in and below `root`. A folder that links lead to several times is listed once.

    Datasets that we wrote below `root` are left out, and their folders are added to `our_sets`.
    """
    seen = set(Path(root).resolve().parents)
    pending = deque([os.fspath(root)])
    while pending:
        folder = pending.popleft()
        if (real := Path(folder).resolve()) in seen:
            continue
        seen.add(real)
        children, files = list_folder(folder)
        yield from files
        for child in reversed(children):
            if _is_our_set(child):
                if our_sets is not None:
                    our_sets.append(child)
            elif os.path.islink(child):
                pending.append(child)  # Links go last, so that a folder keeps its real name.
            else:
                pending.appendleft(child)


def list_folder(folder: str | Path) -> tuple[list[str], list[str]]:
    """The folders and the files in `folder`, without hidden ones and our commands' results."""
    _, children, names = next(os.walk(folder), ("", [], []))
    owners = [owner for owner in _RESULT_OWNERS if f".reppoints-{owner}" in names]
    prefix = os.path.join(folder, "")
    folders = [prefix + name for name in sorted(children) if _is_visible(name)]
    files = [prefix + name for name in sorted(names) if _is_visible(name)]
    for owner in owners:
        files = [file for file in files if not is_output(Path(file), owner)]
    return folders, files


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name not in _NOT_DATA


def _is_our_set(folder: str) -> bool:
    # A ledger stays when a person corrects the labels, so the set is known after that too.
    places = ("", "annotations") if os.path.isdir(os.path.join(folder, "images")) else ()
    return any(
        os.path.exists(os.path.join(folder, place, f".reppoints-{owner}"))
        for place in (*places, "train/labelTxt")
        for owner in _SET_OWNERS
    )


class ImageIndex:
    """The images among `files`, by their names."""

    def __init__(self, files: Iterable[str]) -> None:
        self.folders: set[str] = set()
        self._by_stem: dict[str, dict[str, list[str]]] = {}
        for path in filter(is_image, files):
            folder = path.rpartition(os.sep)[0]
            self.folders.add(folder)
            self._by_stem.setdefault(_folded(stem_of(path)), {}).setdefault(folder, []).append(path)

    def named(self, stem: str) -> dict[str, list[str]]:
        """For each folder, its images that have this name without their suffix."""
        return (
            self._by_stem.get(_folded(stem))
            or self._by_stem.get(_folded(unquote(stem)))
            or self._by_stem.get(_folded(_UPLOAD_PREFIX.sub("", unquote(stem))), {})
        )


def locate_images(image_dir: str | Path, file_names: Sequence[str]) -> list[str]:
    """The path of each image. One that is not found keeps its stated path, to be reported later."""
    stated = {name: os.path.join(image_dir, name) for name in file_names}
    if lost := [name for name, path in stated.items() if not os.path.isfile(path)]:
        index = ImageIndex(walk_files(image_dir))
        found = {name: _ending_like(name, index, image_dir) for name in lost}
        # Two names that lead to one file are two images, of which at most one is here.
        claims = Counter(os.path.normpath(found.get(n) or path) for n, path in stated.items())
        stated |= {n: path for n, path in found.items() if claims[os.path.normpath(path)] == 1}
    return [stated[name] for name in file_names]


def _ending_like(name: str, index: ImageIndex, image_dir: str | Path) -> str:
    """The image whose path below `image_dir` ends as `name` does, or "" if there is none.

    So a name may hold another machine's folders, or lack a subfolder.
    """
    wanted = _folded(unquote(name)).split("/")[-2::-1]  # its folders, nearest first
    ranks = {}
    for path in (path for paths in index.named(stem_of(name)).values() for path in paths):
        folders = _folded(relative(path, image_dir)).split("/")[-2::-1]
        shared = min(len(folders), len(wanted))
        if folders[:shared] == wanted[:shared] and suffix_of(path) == suffix_of(name):
            ranks[path] = shared, folders == wanted
    return only_image(name, [path for path in ranks if ranks[path] == max(ranks.values())])


def only_image(labelled: str, images: Sequence[str]) -> str:
    """Return the only item of `images`, or "" if there is none. Refuse several."""
    if len(images) > 1:
        raise UserError(
            f"{labelled}: its image could be any of {listing(images)}. Give the correct folder "
            "with --images DIR, or move the other images away."
        )
    return images[0] if images else ""


def is_image(path: str) -> bool:
    return suffix_of(path) in IMAGE_SUFFIXES


def relative(path: str, root: str | Path) -> str:
    """`path` relative to `root` if it is inside it, with forward slashes."""
    return path.removeprefix(os.path.join(root, "")).replace(os.sep, "/")


def stem_of(path: str) -> str:
    """A file's name without its folders and suffix."""
    name = os.path.basename(path)
    return name.rpartition(".")[0] or name


def suffix_of(path: str) -> str:
    """A file's suffix, in lower case."""
    return path[path.rfind(".") :].lower()


def _folded(name: str) -> str:
    # Names that were written on Windows or macOS may differ in case or in the form of accents.
    return unicodedata.normalize("NFC", name).casefold()
