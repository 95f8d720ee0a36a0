"""Decode each image once, and remember the outcome for as long as the file stays the same."""

import base64
import contextlib
import hashlib
import json
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock
from PIL import Image

from ..errors import UserError
from ..files import write_json
from ..progress import track
from .images import decode_image
from .paths import file_version

THUMBNAIL = 16  # pixels a side
_THREADS = 8


class ImageFacts(NamedTuple):
    width: int  # once turned as EXIF says
    height: int
    orientation: int
    digest: str  # of the pixels, so that a copy with other metadata has the same
    thumbnail: str  # grey bytes, in base64


def verify_images(image_dir: Path, paths: Sequence[str]) -> dict[str, ImageFacts | UserError]:
    """For each path, what the image is, or why it cannot be used."""
    cache_file = _cache_file(image_dir)
    with contextlib.ExitStack() as stack:
        # Of a run's processes, the first decodes, and the others then find its results.
        with contextlib.suppress(OSError, NotImplementedError):  # No cache costs only time.
            cache_file.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(cache_file.with_suffix(".lock")))
        return _verify(cache_file, paths)


def _verify(cache_file: Path, paths: Sequence[str]) -> dict[str, ImageFacts | UserError]:
    cache = _load_cache(cache_file)
    versions = {path: file_version(path) for path in paths}
    outcomes: dict[str, ImageFacts | UserError] = {
        path: cache[path][1]
        for path, version in versions.items()
        if path in cache and cache[path][0] == version
    }
    pending = [path for path in versions if path not in outcomes]
    if not pending:
        return outcomes

    pool = ThreadPoolExecutor(min(_THREADS, os.cpu_count() or 1))  # Pillow frees the interpreter.
    try:
        inspected = zip(pending, pool.map(_inspect, pending), strict=True)
        for path, outcome in track(inspected, "Checking images", total=len(pending)):
            outcomes[path] = outcome
            if isinstance(outcome, ImageFacts):
                cache[path] = versions[path], outcome
    finally:  # After Ctrl-C too, so that the next run goes on from here.
        pool.shutdown(cancel_futures=True)
        with contextlib.suppress(UserError, UnicodeError):
            write_json(cache_file, cache)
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
    grey = Image.fromarray(image.pixels).convert("L")
    thumbnail = grey.resize((THUMBNAIL, THUMBNAIL), Image.Resampling.BILINEAR, reducing_gap=8)
    encoded = base64.b64encode(thumbnail.tobytes()).decode()
    return ImageFacts(*image.size, image.orientation, digest, encoded)


def _cache_file(image_dir: Path) -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    name = hashlib.sha256(os.fsencode(image_dir.resolve())).hexdigest()[:24]
    return home / "reppoints" / "images-2" / f"{name}.json"


def _load_cache(file: Path) -> dict[str, tuple[str, ImageFacts]]:
    try:
        entries = json.loads(file.read_bytes()).items()
        return {path: (version, ImageFacts(*facts)) for path, (version, facts) in entries}
    except (OSError, ValueError, TypeError, AttributeError):
        return {}
