"""Where drawn pictures and videos go, and how a picture is saved."""

import os
from collections.abc import Collection, Iterator, Mapping
from itertools import count
from pathlib import Path
from typing import Any

from PIL import Image

from ..errors import UserError
from ..files import atomic_path, check_outputs
from .inputs import Kind

# JPEG's default halves the resolution of colour, which smears thin lines and small dots.
_JPEG = dict(quality=92, subsampling=0)
# The suffixes that we write, each with its options for Pillow.
_OPTIONS: dict[str, dict[str, Any]] = {
    ".bmp": {},
    ".jpeg": _JPEG,
    ".jpg": _JPEG,
    ".png": dict(compress_level=1),  # The default is much slower, and only a tenth smaller.
    ".tif": {},
    ".tiff": {},
    ".webp": dict(quality=92),
}
FRAMES = ".frames"  # ends the name of a folder that has a picture for each frame of one input
_MAX_NAME_BYTES = 255


def plan_pictures(
    sources: Mapping[Path, Kind], root: Path, out: Path, prefix: str = ""
) -> dict[Path, Path]:
    """Give each source under `root` a path of its own, at the same relative place under `out`."""
    wanted = {}
    for source, kind in sources.items():
        folder, name = os.path.split(os.path.relpath(source, root))
        wanted[source] = Path(out, folder, prefix + name + added_suffix(source, kind))
    return unique_paths(wanted)


def added_suffix(source: Path, kind: Kind) -> str:
    """The suffix to add to the name of `source`, so that it names a format that we can write."""
    suffix = source.suffix.lower()
    if kind == "pages":
        return FRAMES
    if kind == "video":
        return "" if suffix == ".mp4" else ".mp4"
    if suffix in _OPTIONS:
        return ""
    return ".jpg" if suffix in (".heic", ".heif") else ".png"


def unique_paths(wanted: Mapping[Path, Path], by_stem: bool = False) -> dict[Path, Path]:
    """Add a number to paths that would collide, and shorten names that are too long.

    With `by_stem`, paths collide even if their suffixes differ.
    """
    targets = {}
    taken: set[str] = set()
    for source, path in wanted.items():
        folder, name = os.path.split(path)
        stem, suffix = os.path.splitext(name)
        for number in count(1):
            ending = suffix if number == 1 else f"-{number}{suffix}"
            while len(os.fsencode(stem + ending)) > _MAX_NAME_BYTES:
                stem = stem[:-1]
            target = os.path.join(folder, stem + ending)
            # Names that differ only in letter case are one file on macOS and Windows.
            key = (target.removesuffix(suffix) if by_stem else target).casefold()
            if key not in taken:
                break
        taken.add(key)
        targets[source] = path if stem + ending == name else Path(target)
    return targets


def frame_path(target: Path, frame: int | None, suffix: str) -> Path:
    """The file of one frame in the folder `target`, named as in CVAT. For an image, `target`."""
    return target if frame is None else target / f"frame_{frame:06}{suffix}"


def check_targets(targets: Collection[Path], sources: Collection[Path], owner: str) -> None:
    """Refuse planned paths that are inputs, or that `owner` may not replace."""
    files = list(_files_of(targets))
    if replaced := {_identity(file): file for file in files if os.path.exists(file)}:
        for source in filter(os.path.exists, sources):
            if target := replaced.get(_identity(source)):
                raise UserError(f"{target}: this input would be replaced. Write to another folder.")
    check_outputs(files, owner)


def save_picture(picture: Image.Image, path: Path, owner: str) -> None:
    """Save at a planned path, in the format that its suffix names."""
    with atomic_path(path, owner, path.suffix) as draft:
        picture.save(draft, **_OPTIONS[path.suffix.lower()])


def _files_of(targets: Collection[Path]) -> Iterator[Path]:
    for target in targets:
        if target.name.endswith(FRAMES):  # How many frames will come is not known yet.
            yield from sorted(target.glob("frame_*")) or [frame_path(target, 0, ".png")]
        else:
            yield target


def _identity(file: Path) -> tuple[int, int]:
    status = file.stat()
    return status.st_dev, status.st_ino
