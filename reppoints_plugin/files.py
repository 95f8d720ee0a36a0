"""Safe output: a command replaces only the files that it wrote itself.

The command is the file's `owner`. Each owner has a ledger, which is the file `.reppoints-OWNER` in
the same folder. Before a file is written, a hash of its name and content is added to the ledger. A
file that is not in the ledger is foreign: the user put it there or edited it, or another command
wrote it. Ledgers only grow and hold no paths. So they stay correct after a kill, with several
writers, and when the folder moves.
"""

import errno
import hashlib
import json
import os
import secrets
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from filelock import FileLock, Timeout

from .errors import UserError

MAX_BYTES = 8 * 2**30  # of a download, and of what a checkpoint unpacks to
DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_DRAFTS = ".reppoints-*.partial*"
_ledgers: dict[Path, set[bytes]] = {}  # a cache, so that a ledger is not read for every file


def check_outputs(paths: Iterable[str | Path], owner: str, adopt: bool = False) -> None:
    """Check that `owner` may write all of `paths`. Call this before the work starts.

    It deletes temporary files left by killed processes, so nobody may be writing these paths yet.

    Args:
        adopt: If `owner` has no ledger in a folder, treat the files there as its own. Use this only
            with other proof, such as the checkpoint of a resumed run.
    """
    folders = defaultdict(list)
    for path in map(Path, paths):
        folders[path.parent].append(path)
    foreign = []
    for folder, files in folders.items():
        with _explained(files[0]):
            _check_folder(folder)
            ledger = _ledger(files[0], owner)
            if adopt and not ledger.exists():
                _record(ledger, [content_hash(file.name, file) for file in files if file.is_file()])
            _read(ledger)
            prefixes = {_draft_prefix(file) for file in files}
            for partial in folder.glob(_DRAFTS):
                if partial.name.rpartition("-")[0] in prefixes:
                    partial.unlink(missing_ok=True)
        foreign += [file for file in files if _is_foreign(file, owner)]
    if foreign:
        raise _refusal(foreign, owner)


def is_output(path: Path, owner: str) -> bool:
    """Whether `owner` wrote `path`, and the file has not changed since."""
    ledger = _ledger(path, owner)
    if path.is_symlink() or not (path.is_file() and ledger.is_file()):
        return False
    entry = content_hash(path.name, path)
    return entry in _ledgers.get(ledger, ()) or entry in _read(ledger)


@contextmanager
def atomic_path(path: str | Path, owner: str | None = None, suffix: str = "") -> Iterator[Path]:
    """Yield an empty temporary file, the draft. It replaces `path` if the block succeeds.

    After a crash, a kill or a full disk, `path` holds either its old content or the new one.
    Check the draft within the block if the library that writes it does not report errors.

    Args:
        owner: The command that writes, such as "test". A name such as "predict.labels" gives some
            of its files their own ledger. With None, any file is replaced and nothing is recorded.
            Use that only where the user has no files, such as in a cache.
        suffix: The draft's suffix, for a library that picks the file format by it.
    """
    path = Path(path)
    # The draft's name is short, since the file's own may be as long as the system allows.
    draft = path.with_name(f"{_draft_prefix(path)}-{secrets.token_hex(4)}.partial{suffix}")
    with _explained(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.touch(exist_ok=False)
            yield draft
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            if owner is not None:
                if _is_foreign(path, owner):
                    raise _refusal([path], owner)
                _record(_ledger(path, owner), [content_hash(path.name, draft)])
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def atomic_write(path: str | Path, owner: str | None = None) -> Iterator[BinaryIO]:
    """Like `atomic_path`, but yield an open file."""
    with atomic_path(path, owner) as draft, draft.open("wb") as file:
        yield file


def write_json(
    path: str | Path, value: Any, indent: int | None = None, owner: str | None = None
) -> None:
    """Write `value` as UTF-8 JSON, through `atomic_write`."""
    with atomic_write(path, owner) as file:
        file.write(encode_json(value, indent) + b"\n")


def encode_json(value: Any, indent: int | None = None) -> bytes:
    # A file name that is not UTF-8 holds lone surrogates. Escaped, they are valid JSON.
    return json.dumps(value, indent=indent, ensure_ascii=False).encode(errors="backslashreplace")


@contextmanager
def taking_turns(lock_file: Path) -> Iterator[None]:
    """Let one process at a time fill a cache. Where no lock can be made, go on without one."""
    with ExitStack() as stack:
        with suppress(OSError, NotImplementedError):
            lock_file.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(lock_file))
        yield


@contextmanager
def reserving(folder: Path) -> Iterator[None]:
    """Refuse a second run in `folder`, whose `check_outputs` would delete this run's drafts."""
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(folder / ".reppoints-lock", timeout=0))
        except Timeout as error:
            raise UserError(
                f"{folder}: another run is writing there now. Choose another --out folder."
            ) from error
        except (OSError, NotImplementedError):
            pass  # Some file systems have no locks. `check_outputs` explains an unusable folder.
        yield


def content_hash(name: str, content: Path) -> bytes:
    """A hash of `name` and of the file `content`, in hexadecimal: one entry of a ledger."""
    digest = hashlib.sha256(os.fsencode(name) + b"\0")
    with content.open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()[:32].encode()


def _draft_prefix(path: Path) -> str:
    return ".reppoints-" + hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]


def _ledger(path: Path, owner: str) -> Path:
    return path.absolute().with_name(f".reppoints-{owner}")


def _read(ledger: Path) -> set[bytes]:
    entries = _ledgers[ledger] = set(ledger.read_bytes().split() if ledger.exists() else ())
    return entries


def _record(ledger: Path, entries: list[bytes]) -> None:
    if entries:
        # One write, so that processes do not mix their lines. It starts a new line, since a full
        # disk may have cut the last one short.
        with ledger.open("ab") as file:
            file.write(b"".join(b"\n" + entry for entry in entries))


def _is_foreign(path: Path, owner: str) -> bool:
    with _explained(path), suppress(FileNotFoundError):
        path.lstat()  # Unlike `lexists`, this fails for a name that is too long.
        return not is_output(path, owner)
    return False


def _check_folder(folder: Path) -> None:
    """Raise now the error that making `folder` and writing in it would raise."""
    nearest = next(p for p in (folder, *folder.parents) if os.path.lexists(p))
    if not nearest.is_dir():
        raise NotADirectoryError(errno.ENOTDIR, f"{nearest} is not a folder")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise PermissionError(errno.EACCES, f"{nearest} is read-only")


def _refusal(foreign: list[Path], owner: str) -> UserError:
    others = len(foreign) - 1
    command = owner.partition(".")[0]
    files, them = (f"this file and {others} more", "them") if others else ("this file", "it")
    return UserError(
        f"{foreign[0]}: {files} would be replaced, but `reppoints {command}` did not write {them}, "
        f"or someone changed {them} later. Move or delete {them}, or choose another output path."
    )


def _is_written_for(path: Path, other: Path) -> bool:
    """Whether `other` is `path`, a folder above it, or a draft or a ledger beside it."""
    return path.absolute().is_relative_to(other.absolute()) or other.name.startswith(".reppoints-")


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        other = error.filename  # A copy names its source, even when the target's disk is full.
        is_source = isinstance(other, str | Path) and not _is_written_for(path, Path(other))
        if is_source and error.errno not in DISK_FULL:
            raise UserError(f"{other}: {error.strerror}. Check this path.") from error
        fix = "Choose another folder."
        if error.errno in DISK_FULL:
            fix = "The disk is full. Free some space on it."
        elif error.errno == errno.ENAMETOOLONG:
            fix = "Choose a shorter name."
        raise UserError(
            f"{path}: the file cannot be written ({error.strerror or error}). Any earlier version "
            f"is intact. {fix}"
        ) from error
