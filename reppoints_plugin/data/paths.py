"""From the names in label files to the files on this machine."""

import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

from ..files import is_output
from .images import IMAGE_SUFFIXES

# An archiver's shadow copies, and our own output when a command is run inside the data folder.
_NOT_DATA = ("__MACOSX", "work_dirs")


class FileIndex:
    """Finds the one file whose path, below `root`, ends as a name does.

    So a name may hold another machine's folders, or lack a subfolder.
    """

    def __init__(self, root: str | Path, files: Iterable[str]) -> None:
        self._by_stem: dict[str, list[tuple[list[str], str, str]]] = defaultdict(list)
        for path in files:
            stem, suffix = os.path.splitext(relative(path, root))
            parts = _parts(stem)
            self._by_stem[parts[-1]].append((parts, suffix.lower(), path))

    def find(self, stem: str, suffix: str | None = None) -> str | None:
        """The best match for a name that is split from its suffix. None stands for any suffix."""
        wanted = _parts(stem)
        by_overlap = defaultdict(list)
        for parts, own_suffix, path in self._by_stem.get(wanted[-1], []):
            overlap = min(len(parts), len(wanted))
            if (
                parts[-overlap:] == wanted[-overlap:]
                and (suffix or own_suffix).lower() == own_suffix
            ):
                by_overlap[overlap, parts == wanted].append(path)
        best = by_overlap[max(by_overlap)] if by_overlap else []
        return best[0] if len(best) == 1 else None


def locate_images(image_dir: str | Path, file_names: Sequence[str]) -> list[str]:
    """The path of each image. One that is not found keeps its stated path, to be reported later."""
    stated = {name: os.path.join(image_dir, name) for name in file_names}
    lost = [name for name, path in stated.items() if not os.path.isfile(path)]
    if lost:
        index = FileIndex(image_dir, walk_files(image_dir))
        found = {
            name: index.find(*os.path.splitext(name))
            or index.find(*os.path.splitext(unquote(name)))
            for name in lost
        }
        # Two names that lead to one file are two images, of which at most one is here.
        claims = Counter(os.path.normpath(found.get(n) or path) for n, path in stated.items())
        for name, match in found.items():
            if match and claims[os.path.normpath(match)] == 1:
                stated[name] = match
    return [stated[name] for name in file_names]


def walk_files(root: str | Path, depth: int = 6) -> Iterator[str]:
    """Files at most `depth` folders below `root`, without hidden ones. Links are followed."""
    for folder, folders, files in os.walk(root or os.curdir, followlinks=True):
        too_deep = len(Path(folder).relative_to(root).parts) >= depth
        folders[:] = [] if too_deep else sorted(filter(_is_visible, folders))
        prefix = os.path.join(folder, "")
        yield from (prefix + name for name in sorted(files) if _is_visible(name))


def walk_images(root: str | Path, depth: int = 6) -> Iterator[str]:
    return filter(is_image, walk_files(root, depth))


def is_image(path: str) -> bool:
    return path[path.rfind(".") :].lower() in IMAGE_SUFFIXES


def is_drawing(path: str) -> bool:
    """Whether one of our commands drew this picture."""
    return any(is_output(Path(path), command) for command in ("predict", "test", "check"))


def relative(path: str, root: str | Path) -> str:
    """`path` from `root` on, if it lies there, with forward slashes."""
    return path.removeprefix(os.path.join(root, "")).replace(os.sep, "/")


def stem_of(path: str) -> str:
    """A file's name without its folders and suffix."""
    return os.path.splitext(os.path.basename(path))[0]


def file_version(path: str | Path) -> str:
    """A text that changes when the file or folder does."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return ""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ino}"


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name not in _NOT_DATA


def _parts(name: str) -> list[str]:
    # Names that were written on Windows or macOS need not agree in case or in accents' form.
    return unicodedata.normalize("NFC", name).casefold().split("/")
