"""The record of a run: one row of losses and scores for each epoch."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping

import torch
from torch import Tensor

Row = dict[str, float]

# How the names of COCO's and Pascal VOC's scores end, after the metric's prefix.
_SCORES = {"AP": ("bbox_mAP", "mAP"), "AP50": ("bbox_mAP_50", "AP50"), "AP75": ("bbox_mAP_75",)}


def score_keys(keys: Iterable[str]) -> dict[str, str]:
    """Find the keys that hold "AP", "AP50" and "AP75". Missing scores are left out."""
    names = [(key.partition("/")[2] or key, key) for key in keys]
    found: dict[str, str] = {}
    for label, endings in _SCORES.items():
        if matches := [key for name, key in names if name in endings]:
            found[label] = matches[0]
    return found


def headline(row: Mapping[str, float]) -> Row:
    """A row's "AP", "AP50" and "AP75". Missing scores are left out."""
    return {label: row[key] for label, key in score_keys(row).items()}


def best_row(history: list[Row]) -> Row | None:
    """The row with the highest AP. If several have it, the latest one wins."""
    scored = [row for row in reversed(history) if "AP" in headline(row)]
    return max(scored, key=lambda row: headline(row)["AP"], default=None)


def summary(history: list[Row]) -> Row:
    """The latest row that has scores, with the epoch and the AP of the best."""
    best = best_row(history)
    if best is None:
        return history[-1]
    key = score_keys(best)["AP"]
    latest = next(row for row in reversed(history) if key in row)
    return {**latest, "best/epoch": best["epoch"], f"best/{key}": best[key]}


def describe(row: Row) -> str:
    """A row's losses and scores, on one line."""
    scores = headline(row)
    values = {"loss": row.get("train/loss"), "val loss": row.get("val/loss")}
    values |= {label: scores.get(label) for label in ("AP", "AP50")}
    return "  ".join(f"{label} {value:.3f}" for label, value in values.items() if value is not None)


class Losses:
    """Keeps each step's values on their device until they are read, and sums the epoch's losses."""

    def __init__(self) -> None:
        self._unread: list[tuple[list[str], Tensor]] = []
        self.totals: dict[str, float] = defaultdict(float)
        self.steps = 0

    def add(self, values: Mapping[str, Tensor]) -> None:
        """Record one step. Stacking copies the values, as a CUDA graph would overwrite them."""
        self._unread.append((list(values), torch.stack([v.detach() for v in values.values()])))

    def read(self) -> list[Row]:
        """Fetch the steps since the last call, with one wait for the device."""
        numbers = iter(torch.cat([values for _, values in self._unread]).tolist())
        steps = [{name: next(numbers) for name in names} for names, _ in self._unread]
        self._unread.clear()
        for step in (step for step in steps if math.isfinite(step["loss"])):
            self.steps += 1
            for name in (name for name in step if "loss" in name):
                self.totals[name] += step[name]
        return steps

    def means(self) -> Row:
        """The mean of each loss over the steps that were read, without NaN or infinite steps."""
        return {f"train/{name}": total / self.steps for name, total in self.totals.items()}
