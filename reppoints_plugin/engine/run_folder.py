"""The folder of a training run, which only that run may write."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..checkpoints.sources import locate
from ..errors import UserError
from ..files import DISK_FULL, atomic_write, check_outputs, write_json
from .history import Row, score_keys, summary

OWNER = "train"
LAST, BEST = "last.pth", "best.pth"
METRICS, CURVES, CONFIG = "metrics.json", "curves.png", "resolved_config.py"
BATCH = "train_batch.jpg"


def refuse_overwrite(folder: Path, resume_from: Path | None) -> None:
    """Stop a run from replacing the checkpoints of another."""
    if _holds(folder, resume_from):
        return
    if any((folder / name).exists() for name in (LAST, BEST, "last_checkpoint")):
        resumable = resume_source(folder, True, None)
        advice = "Continue that run with --resume, or choose" if resumable else "Choose"
        raise UserError(f"{folder}: this folder already holds a run. {advice} another --work-dir.")


def resume_source(folder: Path, resume: bool, load_from: str | None) -> Path | None:
    """The checkpoint to resume from, if there is one."""
    if not resume:
        return None
    if load_from:
        return locate(load_from)
    if (folder / LAST).exists():
        return folder / LAST
    pointer = folder / "last_checkpoint"  # mmengine's; its path is stale once the folder has moved
    return folder / Path(pointer.read_text().strip()).name if pointer.exists() else None


@contextmanager
def occupied(folder: Path, resume_from: Path | None = None) -> Iterator[None]:
    """Lock `folder` against other runs, and check that the run replaces no foreign file.

    The system frees the lock however the process ends.
    """
    try:
        lock = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout as error:
        raise UserError(
            f"{folder}: another run is training there now. Choose another --work-dir."
        ) from error
    with lock:
        files = [folder / name for name in (LAST, BEST, CONFIG, METRICS, CURVES)]
        if _holds(folder, resume_from):  # its ledger may be missing, as after `cp run/*`
            check_outputs(files if (folder / CONFIG).exists() else files[:2], OWNER, adopt=True)
        check_outputs(files if resume_from else [*files, folder / BATCH], OWNER)
        yield


@contextmanager
def explaining_errors(folder: Path) -> Iterator[None]:
    """Explain errors in creating or writing the folder, which mmengine does without our code."""
    try:
        yield
    except OSError as error:
        if error.errno in DISK_FULL:
            raise UserError(
                f"{folder}: the disk is full ({error.strerror}). Free some space, and run the "
                "command again. If the run has a checkpoint, --resume continues from it."
            ) from error
        path = Path(error.filename).absolute() if error.filename else None
        here = path is not None and (path.is_relative_to(folder) or folder.is_relative_to(path))
        if not here:
            raise
        raise UserError(
            f"{folder}: this path cannot be used as a folder for the output ({error.strerror}). "
            "Choose another --work-dir."
        ) from error


def write_reports(folder: Path, history: list[Row]) -> None:
    """Write the latest scores and the curves."""
    write_json(folder / METRICS, summary(history), indent=2, owner=OWNER)
    with atomic_write(folder / CURVES, OWNER) as file:
        draw_curves(history).savefig(file, format="png", dpi=100)


def _holds(folder: Path, checkpoint: Path | None) -> bool:
    return checkpoint is not None and checkpoint.resolve().parent == folder.resolve()


def draw_curves(history: list[Row]) -> Figure:
    """Plot one row of `history` for each epoch."""
    keys = [key for row in history for key in row]
    prefix = "train/loss_"
    panels = {
        "Loss": {"training": "train/loss", "validation": "val/loss"},
        "Training loss by part": {k.removeprefix(prefix): k for k in keys if k.startswith(prefix)},
        "Validation AP": score_keys(keys),
    }
    figure = Figure(figsize=(12, 3.6), layout="constrained")
    for axes, (title, lines) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        for label, key in lines.items():
            if rows := [row for row in history if key in row]:
                axes.plot([r["epoch"] for r in rows], [r[key] for r in rows], ".-", label=label)
        axes.set(title=title, xlabel="epoch", ylim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.grid(alpha=0.3)
        if axes.lines:
            axes.legend(frameon=False)
    return figure
