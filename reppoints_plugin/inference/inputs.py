"""Find the images and videos that the user means."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ..data.images import IMAGE_SUFFIXES
from ..errors import UserError
from .pictures import common_folder, is_video


class Inputs(NamedTuple):
    files: list[Path]  # each once, spelt as the user's own paths are
    root: Path  # the folder that holds them all
    problems: list[str]  # about folders that could not be read


def find_inputs(paths: Sequence[Path], out: Path) -> Inputs:
    """List the files among `paths`, and the images and videos anywhere in the folders among them.

    The search leaves out hidden files and folders, and the folder `out`.
    """
    files: dict[str, Path] = {}
    problems: list[str] = []
    for path in paths:
        if not os.path.exists(path):
            raise UserError(f"{path}: no such file or folder. Check the path.")
        for file in _search(path, out, problems) if path.is_dir() else [path]:
            files.setdefault(os.path.abspath(file), file)
    if not files:
        nothing = (
            f"{', '.join(map(str, paths))}: no images or videos there. "
            "Give a folder with files such as .jpg, .png or .mp4, or name the files."
        )
        raise UserError(problems[0] if problems else nothing)
    root = common_folder(path if path.is_dir() else path.parent for path in paths)
    return Inputs(list(files.values()), root, problems)


def _search(top: Path, out: Path, problems: list[str]) -> Iterator[Path]:
    def report(error: OSError) -> None:
        problems.append(f"{error.filename}: cannot be listed ({error.strerror}). Check its rights.")

    # Data sets are often put together from links, so follow them, but never round a loop.
    closed = {os.path.realpath(out)}
    for folder, children, names in os.walk(top, onerror=report, followlinks=True):
        closed.add(os.path.realpath(folder))
        children[:] = [
            child
            for child in sorted(children)
            if not child.startswith(".") and os.path.realpath(Path(folder, child)) not in closed
        ]
        for name in sorted(names):
            file = Path(folder, name)
            if not name.startswith(".") and (
                file.suffix.lower() in IMAGE_SUFFIXES or is_video(file)
            ):
                yield file
