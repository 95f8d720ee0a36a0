"""Find the images, the videos or the stream that the user named."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ..data.images import IMAGE_SUFFIXES
from ..data.notes import Note, note
from ..data.paths import PREDICTED
from ..errors import UserError
from ..files import is_output
from .streams import Stream, as_stream
from .video import ImageFrames, is_video

# An animated image is a "video". The "pages" of a TIFF are not, as they may differ in size.
Kind = Literal["image", "video", "pages"]
_MAY_BE_ANIMATED = (".avif", ".gif", ".png", ".webp")


@dataclass
class Inputs:
    root: Path  # the folder that holds them all
    files: dict[Path, Kind] = field(default_factory=dict)  # written as the user gave them
    skipped: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # by reason
    problems: list[str] = field(default_factory=list)  # about folders that could not be read
    stream: Stream | None = None  # if there is one, there are no files
    every: int = 1  # of a video or a stream, every Nth frame is used

    @property
    def notes(self) -> list[Note]:
        """The files in the folders that are not used, by reason."""
        return [n for why, paths in self.skipped.items() for n in note(f"Skipped {why}", paths)]


def find_inputs(names: Sequence[str | Path], out: Path, every: int = 1) -> Inputs:
    """List the files among `names`, and the images and videos anywhere in the folders among them.

    The search leaves out hidden files and folders, pictures that we drew, and the folder `out`.
    """
    for stream in filter(None, map(as_stream, names)):
        if len(names) > 1:
            raise UserError(f"{stream} must be the only input. Run one command for each stream.")
        return Inputs(Path(), stream=stream, every=every)
    paths = list(map(Path, names))
    for path in paths:
        if not os.path.exists(path):
            raise UserError(f"{path}: no such file or folder. Check the path.")
    inputs = Inputs(common_folder(path if path.is_dir() else path.parent for path in paths))
    inputs.every = every
    files: dict[str, Path] = {}
    for path in paths:
        for file in _search(path, out, inputs) if path.is_dir() else [path]:
            files.setdefault(os.path.abspath(file), file)
    if not files:
        nothing = (
            f"{', '.join(map(str, paths))}: no images or videos there. "
            "Give a folder with files such as .jpg, .png or .mp4, or name the files."
        )
        raise UserError("\n".join(inputs.problems[:1] or [nothing, *map(str, inputs.notes)]))
    inputs.files = {file: _kind(file) for file in files.values()}
    return inputs


def common_folder(folders: Iterable[Path]) -> Path:
    """The deepest folder that is, or holds, every one of `folders`."""
    return Path(os.path.commonpath([os.path.abspath(folder) for folder in folders]))


def _search(top: Path, out: Path, inputs: Inputs) -> Iterator[Path]:
    def report(error: OSError) -> None:
        problem = f"{error.filename} cannot be listed ({error.strerror}). Check its permissions."
        inputs.problems.append(problem)

    # Datasets are often made of links. Follow them, but enter each folder only once.
    visited = {os.path.realpath(out)}
    # The copies in a labelled set are good inputs, unless this run is to write them again.
    ours = ["predict", "test"] + ([PREDICTED] if os.path.realpath(top) in visited else [])
    for name, children, names in os.walk(top, onerror=report, followlinks=True):
        folder = Path(name)
        visited.add(os.path.realpath(folder))
        entered = []
        for child in sorted(children):
            if child.startswith("."):
                inputs.skipped["hidden folders"].append(str(folder / child))
            elif os.path.realpath(folder / child) not in visited:
                entered.append(child)
        children[:] = entered
        # Our outputs are listed in a hidden file, so a folder without one has none of them.
        owners = ours if any(name.startswith(".") for name in names) else []
        for file in (folder / name for name in sorted(names)):
            is_media = file.suffix.lower() in IMAGE_SUFFIXES or is_video(file)
            if file.name.startswith("."):
                if is_media and not file.name.startswith("._"):  # macOS metadata
                    inputs.skipped["hidden files"].append(str(file))
            elif not is_media:
                inputs.skipped[f"{file.suffix.lower() or 'other'} files"].append(str(file))
            elif any(is_output(file, owner) for owner in owners):
                inputs.skipped["images that reppoints wrote"].append(str(file))
            else:
                yield file


def _kind(file: Path) -> Kind:
    if is_video(file):
        return "video"
    is_tiff = file.suffix.lower() in (".tif", ".tiff")
    with suppress(UserError):  # A damaged file is reported when its frames are read.
        if (
            not (is_tiff or file.suffix.lower() in _MAY_BE_ANIMATED)
            or ImageFrames(file).length == 1
        ):
            return "image"
    return "pages" if is_tiff else "video"
