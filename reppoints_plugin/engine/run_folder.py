"""The folder of a training run, which only that run may write."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ..errors import UserError
from ..files import remove_partial_files

LAST, BEST = "last.pth", "best.pth"
METRICS, CURVES, CONFIG = "metrics.json", "curves.png", "resolved_config.py"


def create(folder: Path) -> None:
    """Make the folder, if it is not there."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(
            f"{folder}: cannot be used as a folder ({error.strerror}). Choose another --work-dir."
        ) from error


def refuse_overwrite(folder: Path, resume_from: Path | None) -> None:
    """Stop a run from replacing the checkpoints of another."""
    if resume_from is not None and resume_from.resolve().parent == folder.resolve():
        return
    if any((folder / name).exists() for name in (LAST, BEST, "last_checkpoint")):
        resumable = resume_source(folder, True, None)
        advice = "Continue that one with --resume, or choose" if resumable else "Choose"
        raise UserError(f"{folder}: already holds a run. {advice} another --work-dir.")


def resume_source(folder: Path, resume: bool, load_from: str | None) -> Path | None:
    """The checkpoint to resume from, if there is one."""
    if not resume:
        return None
    if load_from:
        return Path(load_from)
    if (folder / LAST).exists():
        return folder / LAST
    pointer = folder / "last_checkpoint"  # mmengine's; its path is stale once the folder has moved
    return folder / Path(pointer.read_text().strip()).name if pointer.exists() else None


@contextmanager
def occupied(folder: Path) -> Iterator[None]:
    """Keep other runs out of `folder`. The system frees the lock however the process ends."""
    lock = FileLock(folder / ".lock", blocking=False)
    try:
        lock.acquire()
    except Timeout as error:
        raise UserError(
            f"{folder}: another run is training there now. Choose another --work-dir."
        ) from error
    try:
        remove_partial_files(folder)
        yield
    finally:
        lock.release()
