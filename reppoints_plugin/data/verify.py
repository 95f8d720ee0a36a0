"""Decode each image once, and remember the outcome for as long as the file stays the same."""

import contextlib
import hashlib
import json
import os
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from ..errors import UserError
from ..files import write_json
from ..progress import track
from .images import decode_image

_THREADS = 8


class ImageFacts(NamedTuple):
    width: int  # once turned as EXIF says
    height: int
    orientation: int
    digest: str  # of the pixels, so that a copy with other metadata has the same


def verify_images(image_dir: Path, paths: Sequence[str]) -> dict[str, ImageFacts | UserError]:
    """For each path, what the image is, or why it cannot be used."""
    cache_file = _cache_file(image_dir)
    cache = _load_cache(cache_file)
    versions = {path: _version(path) for path in paths}
    outcomes: dict[str, ImageFacts | UserError] = {
        path: cache[path][1]
        for path, version in versions.items()
        if path in cache and cache[path][0] == version
    }
    pending = [path for path in versions if path not in outcomes]
    if not pending:
        return outcomes

    # Pillow decodes outside the interpreter lock. Warning filters are shared between threads,
    # so they are set, and put back, from here.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        pool = ThreadPoolExecutor(min(_THREADS, os.cpu_count() or 1))
        try:
            inspected = zip(pending, pool.map(_inspect, pending), strict=True)
            for path, outcome in track(inspected, "Checking images", total=len(pending)):
                outcomes[path] = outcome
                if isinstance(outcome, ImageFacts):
                    cache[path] = versions[path], outcome
        finally:  # After Ctrl-C too, so that the next run goes on from here.
            pool.shutdown(cancel_futures=True)
            with contextlib.suppress(UserError, UnicodeError):  # No cache costs only time.
                write_json(cache_file, cache)
    return outcomes


def _inspect(path: str) -> ImageFacts | UserError:
    try:
        image = decode_image(path)
    except UserError as error:
        return UserError(str(error))  # A new one: the traceback would keep the pixels alive.
    digest = hashlib.sha256(image.pixels.tobytes()).hexdigest()[:24]
    return ImageFacts(*image.size, image.orientation, digest)


def _version(path: str) -> str:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return ""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ino}"


def _cache_file(image_dir: Path) -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    name = hashlib.sha256(os.fsencode(image_dir.resolve())).hexdigest()[:24]
    return home / "reppoints" / "images-1" / f"{name}.json"


def _load_cache(file: Path) -> dict[str, tuple[str, ImageFacts]]:
    try:
        entries = json.loads(file.read_bytes()).items()
        return {path: (version, ImageFacts(*facts)) for path, (version, facts) in entries}
    except (OSError, ValueError, TypeError, AttributeError):
        return {}
