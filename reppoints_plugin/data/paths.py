"""From the file names in an annotation file to the files on this machine."""

import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote


def locate_images(image_dir: str | Path, file_names: Sequence[str]) -> list[str]:
    """The path of each image. One that is not found keeps its stated path, to be reported later.

    A name that does not exist as written matches the one file under `image_dir` whose path is
    its tail (it holds another machine's folders) or ends with it (it lacks a subfolder).
    """
    stated = {name: os.path.join(image_dir, name) for name in file_names}
    lost = [name for name, path in stated.items() if not os.path.isfile(path)]
    if lost:
        index = defaultdict(list)
        for path in walk_files(image_dir):
            parts = _parts(os.path.relpath(path, image_dir).replace(os.sep, "/"))
            index[parts[-1]].append((parts, path))
        found = {name: _find(name, index) or _find(unquote(name), index) for name in lost}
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
        yield from (os.path.join(folder, name) for name in files if _is_visible(name))


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"


def _parts(name: str) -> list[str]:
    # Names that were written on Windows or macOS need not agree in case or in accents' form.
    return unicodedata.normalize("NFC", name).casefold().split("/")


def _find(name: str, index: dict[str, list[tuple[list[str], str]]]) -> str | None:
    wanted = _parts(name)
    by_overlap = defaultdict(list)
    for parts, path in index.get(wanted[-1], []):
        overlap = min(len(parts), len(wanted))
        if parts[-overlap:] == wanted[-overlap:]:
            by_overlap[overlap].append(path)
    best = by_overlap[max(by_overlap, default=0)]
    return best[0] if len(best) == 1 else None
