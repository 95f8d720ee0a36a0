"""Decode each image once, and remember the outcome for as long as the file stays the same."""

import hashlib
import os
import pickle
import sqlite3
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import diskcache
from PIL import Image, ImageStat
from platformdirs import user_cache_path

from ..errors import UserError
from ..files import taking_turns
from ..progress import track
from .images import decode_image
from .paths import file_version

THUMBNAIL = 16  # pixels a side
_THREADS = 8
# A cache that is damaged, busy or read-only costs only time.
_CACHE_ERRORS = (OSError, EOFError, pickle.PickleError, sqlite3.Error, diskcache.Timeout)


class ImageFacts(NamedTuple):
    width: int  # once turned as EXIF says
    height: int
    orientation: int
    digest: str  # of the pixels, so that a copy with other metadata has the same
    thumbnail: bytes  # grey levels
    contrast: tuple[float, ...]  # the standard deviations of red, green and blue


def verify_images(image_dir: Path, paths: Sequence[str]) -> dict[str, ImageFacts | UserError]:
    """For each path, what the image is, or why it cannot be used."""
    folder = user_cache_path("reppoints", appauthor=False) / "images-3"
    # One entry holds a whole folder, since a query for each image would be several times slower.
    key = hashlib.sha256(os.fsencode(image_dir.resolve())).hexdigest()[:24]
    # Of a run's processes, the first decodes, and the others then find its results.
    with taking_turns(folder / f"{key}.lock"):
        known: dict[str, tuple[str, tuple]] = {}
        with suppress(*_CACHE_ERRORS), diskcache.Cache(str(folder)) as cache:
            known = cache.get(key, {})
        versions = {path: file_version(path) for path in paths}
        outcomes: dict[str, ImageFacts | UserError] = {
            path: ImageFacts._make(known[path][1])
            for path, version in versions.items()
            if path in known and known[path][0] == version
        }
        pending = [path for path in versions if path not in outcomes]
        if not pending:
            return outcomes

        pool = ThreadPoolExecutor(min(_THREADS, os.cpu_count() or 1))  # Pillow releases the GIL.
        try:
            inspected = zip(pending, pool.map(_inspect, pending), strict=True)
            for path, outcome in track(inspected, "Checking images", total=len(pending)):
                outcomes[path] = outcome
                if isinstance(outcome, ImageFacts):
                    known[path] = versions[path], tuple(outcome)
        finally:  # After Ctrl-C too, so that the next run goes on from here.
            pool.shutdown(cancel_futures=True)
            with suppress(*_CACHE_ERRORS), diskcache.Cache(str(folder)) as cache:
                cache.set(key, known)
        return outcomes


def facts_of(image_dir: Path, paths: Sequence[str]) -> list[ImageFacts | None]:
    """The facts of each image, or None where it cannot be read."""
    outcomes = verify_images(image_dir, paths)
    return [o if isinstance(o := outcomes[path], ImageFacts) else None for path in paths]


def _inspect(path: str) -> ImageFacts | UserError:
    try:
        image = decode_image(path)
    except UserError as error:
        return type(error)(str(error))  # A new one: the traceback would keep the pixels alive.
    digest = hashlib.sha256(image.pixels.tobytes()).hexdigest()[:24]
    size = THUMBNAIL, THUMBNAIL
    small = Image.fromarray(image.pixels).resize(size, Image.Resampling.BILINEAR, reducing_gap=8)
    contrast = tuple(ImageStat.Stat(small).stddev)
    return ImageFacts(
        *image.size, image.orientation, digest, small.convert("L").tobytes(), contrast
    )
