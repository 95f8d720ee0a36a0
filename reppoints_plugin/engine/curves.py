"""The picture of a run: losses and AP by epoch."""

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from .history import Row, score_keys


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
