"""The picture of a run: losses and AP by epoch."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..files import atomic_write

_PANELS = {
    "Loss": {"train/loss": "training", "val/loss": "validation"},
    "Training loss by part": None,
    "Validation AP": {
        "coco/bbox_mAP": "AP",
        "coco/bbox_mAP_50": "AP50",
        "coco/bbox_mAP_75": "AP75",
    },
}


def draw_curves(history: list[dict[str, float]], path: Path) -> None:
    """Plot one row of `history` for each epoch."""
    figure = Figure(figsize=(12, 3.6), layout="constrained")
    prefix = "train/loss_"
    parts = {key: key.removeprefix(prefix) for key in history[-1] if key.startswith(prefix)}
    for axes, (title, lines) in zip(figure.subplots(1, 3), _PANELS.items(), strict=True):
        for key, label in (lines or parts).items():
            if rows := [row for row in history if key in row]:
                axes.plot([r["epoch"] for r in rows], [r[key] for r in rows], ".-", label=label)
        axes.set(title=title, xlabel="epoch", ylim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.grid(alpha=0.3)
        if axes.lines:
            axes.legend(frameon=False)
    with atomic_write(path) as file:
        figure.savefig(file, format="png", dpi=100)
