"""Finds or downloads the file of a checkpoint. This module does not import torch."""

import difflib
import hashlib
import os
import re
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

from platformdirs import user_cache_path
from tqdm import tqdm

from ..errors import UserError
from ..files import MAX_BYTES, atomic_path
from .published import PUBLISHED, published_name

# torch.hub's convention. A date or a step count has no letter.
_HASH_IN_NAME = re.compile(r"-(?=\d*[a-f])([0-9a-f]{8,64})\.pth?$")
_HASH_IN_FRAGMENT = re.compile(r"sha256[=:]([0-9a-f]{8,64})")
_announced: set[Path] = set()  # A command locates its checkpoint several times, and says so once.


def locate(source: str | Path) -> Path:
    """Return the file of a path, a published model's name, a URL or `hf://OWNER/NAME/FILE`.

    A remote file is downloaded once, and then cached.
    """
    source = str(source)
    if source.startswith("hf://"):
        return _from_hub(source)
    if source.startswith(("http://", "https://")):
        return _from_url(source)
    path = Path(os.path.expanduser(source))
    if os.path.isfile(path):
        if published_name(path):
            _check_hash(path, _hash_in_name(path.name), path)
        return path
    if source in PUBLISHED:
        return _from_url(PUBLISHED[source])
    if os.path.isdir(path):
        raise UserError(f"{path}: this is a folder. Give a checkpoint in it, such as best.pth.")
    near = difflib.get_close_matches(source, PUBLISHED, n=1, cutoff=0.8)
    example = f", such as {near[0]}" if near else ""
    raise UserError(
        f"{source}: there is no such checkpoint. Give a .pth file such as a run's best.pth, a URL, "
        f"or a published model's name{example}."
    )


def _from_url(url: str) -> Path:
    path, digest = _cache_entry(url)
    if path.is_file():
        _check_hash(path, digest, path)
        if path not in _announced:
            print(f"Using the cached {path}. Delete it to download it again.", file=sys.stderr)
    else:
        with atomic_path(path) as draft:
            _download(url, draft, path)
            _check_hash(draft, digest, url)
            _check_content(draft, url, path.suffix)
    _announced.add(path)
    return path


def _cache_entry(url: str) -> tuple[Path, str]:
    """Where the file of `url` is cached, and the digits that its SHA-256 must start with."""
    try:
        parts = urlsplit(url)
        valid = parts.hostname and parts.port != 0 and len(url.split()) == 1
    except ValueError:
        valid = False
    if not valid:  # It is not printed, because we cannot tell which part of it is a password.
        raise UserError(
            "The checkpoint's URL is not valid. Check its spelling. Write a space as %20. In a "
            "password, write / as %2F."
        )
    name = re.sub(r"[^\w.+-]", "_", unquote(parts.path.rpartition("/")[2]))[-200:].strip(".")
    stated = _HASH_IN_FRAGMENT.fullmatch(parts.fragment.lower())
    if "#" in url and not stated:
        raise UserError(
            f"{url}: the text after # is not a SHA-256 hash. Write #sha256= and the first 8 to 64 "
            "hexadecimal digits of the hash, or remove the # and the text after it."
        )
    folder = user_cache_path("reppoints", appauthor=False) / "models"
    if url not in PUBLISHED.values():  # Many servers have a best.pth.
        folder /= hashlib.sha256(os.fsencode(url)).hexdigest()[:16]
    return folder / (name or "model.pth"), stated[1] if stated else _hash_in_name(name)


def _download(url: str, draft: Path, path: Path) -> None:
    """Write the content of `url` into `draft`, the temporary file for `path`."""
    import requests  # Imported here, as it would slow the start of every command.

    pause = 0.2 if sys.stderr.isatty() else 15  # A log keeps every state of the bar.
    bar = tqdm(desc=path.name, unit="B", unit_scale=True, mininterval=pause)
    try:
        with bar, draft.open("wb") as file, requests.get(url, stream=True, timeout=30) as response:
            response.raise_for_status()
            bar.total = int(response.headers.get("Content-Length", 0))
            blocks = response.iter_content(2**20)
            while max(bar.total, bar.n) <= MAX_BYTES:
                if not (block := next(blocks, b"")):
                    return
                bar.update(file.write(block))
            raise ValueError(f"it is over the limit of {MAX_BYTES >> 30} GiB")
    except (requests.RequestException, ValueError) as error:
        cause: BaseException = error
        while cause.__context__:  # The outer errors of `requests` repeat the URL's query.
            cause = cause.__context__
        raise UserError(
            f"{url}: the download failed or is incomplete ({cause}). Check the address and the "
            f"connection. You can also download the file in another way and save it as {path}"
        ) from None


def _check_content(draft: Path, url: str, suffix: str) -> None:
    """Refuse a file that cannot be loaded, such as a login page, before it is cached."""
    if suffix.lower() != ".onnx":
        from .reader import read_weights

        with draft.open("rb") as file:
            read_weights(file, url)
        return
    try:
        import onnx

        onnx.checker.check_model(draft.read_bytes())
    except ImportError:
        raise UserError(f"{url} is an ONNX model. Run `pip install onnx onnxruntime`.") from None
    except (ValueError, onnx.checker.ValidationError) as error:
        raise UserError(
            f"{url}: the file is not an ONNX model, or it is incomplete. Check that the address "
            "gives the file itself, and not a login page."
        ) from error


def _from_hub(source: str) -> Path:
    from huggingface_hub import hf_hub_download

    owner, name, file = [*source.removeprefix("hf://").split("/", 2), "", ""][:3]
    if not (owner and name):
        raise UserError(f"{source}: this address names no file. Write hf://OWNER/NAME/FILE.")
    file = file or "model.safetensors"
    try:
        return Path(hf_hub_download(f"{owner}/{name}", file))
    except Exception as error:  # the hub's client and its HTTP library share no base class
        raise UserError(
            f"{source} could not be downloaded ({type(error).__name__}). Check the name and the "
            f"connection. Or download https://huggingface.co/{owner}/{name}/resolve/main/{file} "
            "yourself, save it in any folder, and give its path."
        ) from error


def _hash_in_name(name: str) -> str:
    found = _HASH_IN_NAME.search(name)
    return found[1] if found else ""


def _check_hash(path: Path, digest: str, source: str | Path) -> None:
    if digest and not hashlib.sha256(path.read_bytes()).hexdigest().startswith(digest):
        fix = "Delete it, and download it again." if source == path else "Download it again."
        raise UserError(
            f"{source} is incomplete or altered. Its SHA-256 does not start with {digest}. {fix}"
        )
