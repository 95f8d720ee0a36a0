"""What `train` and `evaluate` return. Printed, each gives the summary that its command shows."""

import html
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..data.notes import counted
from ..progress import clock
from ..settings import Size, describe_size

METRICS, PREDICTIONS, REPORT = "metrics.json", "predictions.json", "report.html"
SCORING_FILES = METRICS, PREDICTIONS, REPORT, "report_errors.csv"
_CLASSES_IN_SUMMARY = 20


@dataclass(frozen=True)
class Run:
    """A finished training run. A notebook shows its summary."""

    work_dir: Path
    best: Path | None  # best.pth; None if the run had no validation
    last: Path  # last.pth
    metrics: dict[str, float]  # the last scores, as in metrics.json
    history: list[dict[str, float]] = field(repr=False)  # a row for each epoch
    seconds: float = field(repr=False)
    log: Path = field(repr=False)

    def __str__(self) -> str:
        from ..engine import run_folder as names
        from ..engine.history import best_row

        lines = [f"Trained {counted(self.history[-1]['epoch'], 'epoch')} in {clock(self.seconds)}."]
        if best := best_row(self.history):
            lines.append(f"Best on validation, at epoch {best['epoch']}: {_scores(best)}")
        files = [names.BEST, names.LAST, names.METRICS, names.CURVES, names.BATCH, names.CONFIG]
        log = f"{self.log.parent.name}/{self.log.name}"
        return "\n".join([*lines, _written(self.work_dir, [*files, log])])

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        printer.text(str(self))


@dataclass(frozen=True)
class Evaluation:
    """The scores of one model on one split. A notebook shows its report."""

    work_dir: Path
    metrics: dict[str, float]  # as in metrics.json
    images: int
    size: Size | None
    tile: int | None
    notes: list[str] = field(default_factory=list)  # warnings about the scores
    # report.html as it was written, since a later call may replace the file
    page: str = field(default="", repr=False)

    def __str__(self) -> str:
        seen = describe_size(self.size, self.tile)
        scores = f"{counted(self.images, 'image')} at {seen}: {_scores(self.metrics)}"
        files = _written(self.work_dir, SCORING_FILES)
        return "\n".join([scores, *self.notes, files])

    def _repr_html_(self) -> str:
        if not self.page:  # only our CocoMetric writes a report
            return f"<pre>{html.escape(str(self))}</pre>"
        # In an iframe, the report's styles do not change the notebook.
        page = html.escape(self.page)
        return f'<iframe srcdoc="{page}" style="width:100%;height:720px;border:0"></iframe>'


def _scores(row: Mapping[str, float]) -> str:
    """AP, AP50 and AP75, and under them the AP of each class."""
    from ..engine.history import headline

    lines = ["  ".join(f"{label} {value:.3f}" for label, value in headline(row).items())]
    classes = {key.removeprefix("coco/AP/"): row[key] for key in row if key.startswith("coco/AP/")}
    if len(classes) > _CLASSES_IN_SUMMARY:
        return f"{lines[0]}\n  The AP of each class is in {METRICS}."
    for name, value in classes.items():
        lines.append(f"  {value:.3f}  {name if name.isprintable() else ascii(name)}")
    return "\n".join(lines)


def _written(folder: Path, names: Iterable[str]) -> str:
    return f"Written in {folder}: " + ", ".join(n for n in names if (folder / n).exists())
