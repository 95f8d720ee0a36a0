"""From what a user calls a checkpoint to a file on this machine. Importing this needs no torch."""

import difflib
import hashlib
import io
import os
import re
import sys
from http.client import HTTPException
from pathlib import Path
from typing import BinaryIO
from urllib.error import HTTPError
from urllib.parse import unquote, urlsplit
from urllib.request import urlopen

from tqdm import tqdm

from ..errors import UserError
from ..files import atomic_write
from .published import PUBLISHED, published_name

MAX_BYTES = 8 * 2**30  # of a download, and of what a file unpacks to
_BLOCK = 2**20
_TIMEOUT = 30  # seconds of silence from a server
# torch.hub's convention. A date or a step count has no letter.
_HASH_IN_NAME = re.compile(r"-(?=\d*[a-f])([0-9a-f]{8,64})\.pth?$")


def locate(source: str | Path) -> Path:
    """Give the file of a path, a published model's name, a URL or `hf://OWNER/NAME/FILE`.

    What is not on this machine is downloaded, once.
    """
    source = str(source)
    if source.startswith("hf://"):
        return _from_hub(source)
    if source.startswith(("http://", "https://")):
        return _from_url(source)
    path = Path(os.path.expanduser(source))
    if os.path.isfile(path):
        if published_name(path):
            _check_file(path, _named_hash(path.name))
        return path
    if source in PUBLISHED:
        return _from_url(PUBLISHED[source])
    if os.path.isdir(path):
        raise UserError(f"{path}: is a folder. Give a checkpoint in it: best.pth or last.pth.")
    near = difflib.get_close_matches(source, PUBLISHED, n=1, cutoff=0.8)
    raise UserError(
        f"{source}: no such checkpoint. Give a .pth file such as a run's best.pth, a URL, or a "
        f"published model's name{f', such as {near[0]}' if near else ''}."
    )


def _from_url(url: str) -> Path:
    try:
        parts = urlsplit(url)
    except ValueError as error:
        raise UserError(f"{url}: is not a URL ({error}). Check its spelling.") from error
    name = re.sub(r"[^\w.+-]", "_", unquote(parts.path.rpartition("/")[2]))[-200:].strip(".")
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "reppoints", "models")
    if url not in PUBLISHED.values():  # many servers have a best.pth
        folder /= hashlib.sha256(os.fsencode(url)).hexdigest()[:16]
    path = folder / (name or "model.pth")
    digest = parts.fragment.partition("sha256=")[2].lower() or _named_hash(name)
    if path.is_file():
        _check_file(path, digest)
        return path

    content = _download(url, path)
    if not _has_hash(content, digest):
        raise UserError(
            f"{url}: the download is cut short or altered, as its SHA-256 does not start with "
            f"{digest}. Nothing was kept. Try again, or get the file another way and give its path."
        )
    if path.suffix != ".onnx":
        from .reader import read_weights

        read_weights(content, url)  # so that the cache never holds what would be refused
    with atomic_write(path) as file:
        file.write(content.getbuffer())
    return path


def _download(url: str, path: Path) -> io.BytesIO:
    content = io.BytesIO()
    try:
        with urlopen(url, timeout=_TIMEOUT) as response:
            total = response.length
            pause = 0.2 if sys.stderr.isatty() else 15  # a log keeps every state of the bar
            with tqdm(None, path.name, total, unit="B", unit_scale=True, mininterval=pause) as bar:
                while block := response.read(_BLOCK):
                    bar.update(content.write(block))
                    if max(total or 0, content.tell()) > MAX_BYTES:
                        raise HTTPException(f"it is over the limit of {MAX_BYTES >> 30} GiB")
        if total and content.tell() < total:
            raise HTTPException(f"it was cut short at {content.tell()} of {total} bytes")
    except (OSError, HTTPException, ValueError) as error:
        cause = error if isinstance(error, HTTPError) else getattr(error, "reason", error)
        raise UserError(
            f"{url}: could not be downloaded ({cause}). Check the address and the connection, or "
            f"download it elsewhere and save it as {path}"
        ) from error
    return content


def _from_hub(source: str) -> Path:
    from huggingface_hub import hf_hub_download

    owner, name, file = [*source.removeprefix("hf://").split("/", 2), "", ""][:3]
    if not (owner and name):
        raise UserError(f"{source}: names no file. Write hf://OWNER/NAME/FILE.")
    file = file or "model.safetensors"
    try:
        return Path(hf_hub_download(f"{owner}/{name}", file))
    except Exception as error:  # the hub's client and its HTTP library share no base class
        raise UserError(
            f"{source}: could not be downloaded ({type(error).__name__}). Check the name and the "
            f"connection, or download https://huggingface.co/{owner}/{name}/resolve/main/{file} "
            "elsewhere, save it in any folder, and give its path."
        ) from error


def _named_hash(name: str) -> str:
    found = _HASH_IN_NAME.search(name)
    return found[1] if found else ""


def _has_hash(file: BinaryIO, start: str) -> bool:
    """Whether the SHA-256 of `file` starts with these digits."""
    digest = hashlib.sha256()
    file.seek(0)
    while start and (block := file.read(_BLOCK)):
        digest.update(block)
    return digest.hexdigest().startswith(start)


def _check_file(path: Path, digest: str) -> None:
    with path.open("rb") as file:
        if not _has_hash(file, digest):
            raise UserError(
                f"{path}: is cut short or altered, as its SHA-256 does not start with {digest}. "
                "Delete it, and download it again."
            )
