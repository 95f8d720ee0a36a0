"""Where drawn pictures and videos go, and how a picture is saved."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from PIL import Image

from ..errors import UserError
from ..files import atomic_write

VIDEO_SUFFIXES = frozenset(
    {".avi", ".flv", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".webm", ".wmv"}
)
_FORMATS = {
    ".bmp": "BMP",
    ".jpeg": "JPEG",
    ".jpg": "JPEG",
    ".png": "PNG",
    ".tif": "TIFF",
    ".tiff": "TIFF",
    ".webp": "WEBP",
}


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def common_folder(folders: Iterable[Path]) -> Path:
    """The deepest folder that is, or holds, every one of `folders`."""
    return Path(os.path.commonpath([os.path.abspath(folder) for folder in folders]))


def plan_pictures(sources: Iterable[Path], root: Path, out: Path) -> dict[Path, Path]:
    """Give each source under `root` a file of its own, at the same relative path under `out`."""
    targets = {}
    taken: set[str] = set()
    for source in sources:
        wished = target = _writable(out / os.path.relpath(source, root))
        copies = 1
        # Names that differ only in letter case are one file on macOS and Windows.
        while str(target).casefold() in taken:
            copies += 1
            target = wished.with_stem(f"{wished.stem}-{copies}")
        taken.add(str(target).casefold())
        targets[source] = target
    _refuse_to_replace_sources(targets, out)
    return targets


def save_picture(picture: Image.Image, path: Path) -> None:
    """Save at a path from `plan_pictures`, in the format that its suffix names."""
    format_name = _FORMATS[path.suffix.lower()]
    # JPEG's default halves the resolution of colour, which smears thin lines and small dots.
    options = {"JPEG": dict(quality=92, subsampling=0), "WEBP": dict(quality=92)}
    with atomic_write(path) as file:
        picture.save(file, format_name, **options.get(format_name, {}))


def _writable(path: Path) -> Path:
    """`path`, with a suffix added if we do not write its own format."""
    suffixes, fallback = ({".mp4"}, ".mp4") if is_video(path) else (set(_FORMATS), ".png")
    return path if path.suffix.lower() in suffixes else path.with_name(path.name + fallback)


def _refuse_to_replace_sources(targets: Mapping[Path, Path], out: Path) -> None:
    sources = {os.path.realpath(source) for source in targets}
    for target in targets.values():
        if os.path.realpath(target) in sources:
            raise UserError(
                f"{target}: this input would be replaced by a drawn picture. "
                f"Write to another folder than {out}."
            )
