"""Decodes each image once, and caches the result until the file changes."""

import hashlib
import os
import pickle
import sqlite3
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

import diskcache
from PIL import Image, ImageStat
from platformdirs import user_cache_path

from ..errors import UserError
from ..files import taking_turns
from ..progress import Progress
from .images import decode_image

THUMBNAIL = 16  # pixels a side
_THREADS = 8
# If the cache is damaged, busy or read-only, the images are simply decoded again.
_CACHE_ERRORS = (OSError, EOFError, pickle.PickleError, sqlite3.Error, diskcache.Timeout)


class ImageFacts(NamedTuple):
    width: int  # after EXIF rotation
    height: int
    orientation: int
    digest: str  # of the pixels, so that a copy with other metadata has the same
    thumbnail: bytes  # grey levels
    contrast: tuple[float, ...]  # the standard deviations of red, green and blue


def verify_images(paths: Sequence[str]) -> dict[str, ImageFacts | UserError]:
    """For each path, the image's facts, or the reason why it cannot be used."""
    home = user_cache_path("reppoints", appauthor=False) / "images-3"
    # Of a run's processes, the first decodes, and the others then find its results.
    lock = hashlib.sha256(os.fsencode(min(paths, default=""))).hexdigest()[:3]
    with taking_turns(home / f"{lock}.lock"):
        # An entry holds a whole folder, since a query for each image would be several times slower.
        folders = {path: path.rpartition(os.sep)[0] for path in paths}
        known: dict[str, dict[str, tuple]] = {folder: {} for folder in folders.values()}
        with suppress(*_CACHE_ERRORS), diskcache.Cache(str(home)) as cache:
            known = {folder: cache.get(os.fsencode(folder), {}) for folder in known}

        outcomes: dict[str, ImageFacts | UserError] = {}
        pending = {}
        for path, folder in folders.items():
            version, entry = _version(path), known[folder].get(path)
            if entry and entry[0] == version:
                outcomes[path] = ImageFacts._make(entry[1])
            else:
                pending[path] = version
        if not pending:
            return outcomes

        pool = ThreadPoolExecutor(min(_THREADS, os.cpu_count() or 1))  # Pillow releases the GIL.
        try:
            inspected = zip(pending, pool.map(_inspect, pending), strict=True)
            for path, outcome in Progress(inspected, desc="Checking images", total=len(pending)):
                outcomes[path] = outcome
                if isinstance(outcome, ImageFacts):
                    known[folders[path]][path] = pending[path], tuple(outcome)
        finally:  # After Ctrl-C too, so that the next run goes on from here.
            pool.shutdown(cancel_futures=True)
            with suppress(*_CACHE_ERRORS), diskcache.Cache(str(home)) as cache:
                for folder in {folders[path] for path in pending}:
                    cache.set(os.fsencode(folder), known[folder])
        return outcomes


def facts_of(paths: Sequence[str]) -> list[ImageFacts | None]:
    """The facts of each image, or None where it cannot be read."""
    outcomes = verify_images(paths)
    return [o if isinstance(o := outcomes[path], ImageFacts) else None for path in paths]


def sizes_of(paths: Sequence[str]) -> list[tuple[int, int] | None]:
    """The (width, height) of each image, or None where it cannot be read."""
    return [(facts.width, facts.height) if facts else None for facts in facts_of(paths)]


def _version(path: str) -> str:
    """A text that changes when the file does."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return ""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ino}"


def _inspect(path: str) -> ImageFacts | UserError:
    try:
        image = decode_image(path, smooth=False)
    except UserError as error:
        return type(error)(str(error))  # A new one: the traceback would keep the pixels alive.
    digest = hashlib.sha256(image.pixels.tobytes()).hexdigest()[:24]
    size = THUMBNAIL, THUMBNAIL
    small = Image.fromarray(image.pixels).resize(size, Image.Resampling.BILINEAR, reducing_gap=8)
    contrast = tuple(ImageStat.Stat(small).stddev)
    return ImageFacts(
        *image.size, image.orientation, digest, small.convert("L").tobytes(), contrast
    )
