"""What to try next. Each rule looks for one cause of a low score; page.steps.html has its words.

A rule gives the figures behind its cause, with `gain`: roughly how much AP is at stake. That only
orders the steps. The limits in the rules are rules of thumb.
"""

from typing import Any

import numpy as np

from ... import geometry
from ...settings import detection_cap
from .analysis import Analysis

MAX_STEPS = 3
SMALL_SIDE = 16  # pixels of the model's input: two cells of its finest level
Step = dict[str, Any]


def next_steps(analysis: Analysis) -> list[Step]:
    """The steps whose cause this model shows, the most promising first."""
    if not analysis.matches.right.any():
        return [dict(cause="nothing_found")]
    rules = _limit, _training, _small_objects, _rare_class, _mixup, _costliest_error
    steps = filter(None, (rule(analysis) for rule in rules))
    return sorted(steps, key=lambda step: -step["gain"])[:MAX_STEPS]


def _limit(analysis: Analysis) -> Step | None:
    most, model = int(analysis.data.image_counts().max()), analysis.model
    if model.tile or most <= (model.max_det or most):  # With tiles, the limit is for each tile.
        return None
    return dict(cause="limit", gain=2, most=most, enough=detection_cap(most) or 100)


def _training(analysis: Analysis) -> Step | None:
    if not (history := analysis.model.history):
        return None
    best, last = max(history, key=lambda row: row["AP"]), history[-1]
    known = {"AP", "train/loss", "val/loss"} & last.keys() & best.keys()
    change = {key: last[key] - best[key] for key in known}
    # A run on tiles has no validation loss, so there the AP alone decides.
    if change["AP"] <= -0.02 and change.get("train/loss", 0) < 0 < change.get("val/loss", 1):
        return dict(cause="overfitting", gain=1, best=best, last=last)
    # A decaying learning rate flattens the last epochs of every run, so look at the last quarter.
    earlier = [row["AP"] for row in history if row["epoch"] <= 0.75 * last["epoch"]]
    if earlier and last["AP"] >= max(earlier) + 0.01:
        return dict(cause="improving", gain=1, before=max(earlier), last=last)
    return None


def _small_objects(analysis: Analysis) -> Step | None:
    objects, size, tile = analysis.matches.objects, analysis.model.size, analysis.model.tile
    if size is None:
        return None
    views = np.sort([image.size or size for image in analysis.data.images]).clip(max=tile or np.inf)
    zooms = (np.sort(size) / views).min(axis=1)[objects.images]
    small = (geometry.sides(objects.boxes).min(axis=1) * zooms < SMALL_SIDE) & ~objects.crowd
    others, found = ~small & ~objects.crowd, np.ones(len(small), dtype=bool)
    found[[error.gt_ind for error in analysis.errors if error.is_miss]] = False
    if small.sum() < 10:  # too few to judge
        return None
    recalls = found[small].mean(), found[others].mean() if others.any() else 1
    gain = (recalls[1] - recalls[0]) * small.sum() / (~objects.crowd).sum()
    step = dict(cause="small_objects", gain=gain, count=small.sum(), side=SMALL_SIDE)
    step |= dict(recalls=recalls, has_others=others.any(), zoom=np.median(zooms[small]))
    return step if gain >= 0.02 and recalls[0] < 0.8 * recalls[1] else None


def _rare_class(analysis: Analysis) -> Step | None:
    rows = analysis.class_rows()
    usual_objects, usual_ap = (np.mean([row[key] for row in rows]) for key in ("objects", "all"))
    rare = [r for r in rows if r["objects"] <= usual_objects / 3 and r["all"] < 0.6 * usual_ap]
    gain = sum(usual_ap - row["all"] for row in rare) / len(rows)
    return dict(cause="rare_class", gain=gain, rows=rare) if rare else None


def _mixup(analysis: Analysis) -> Step | None:
    totals = analysis.matches.totals
    for labelled, detected in analysis.mixups:
        if (times := analysis.cells[labelled, detected]) >= max(5, totals[labelled] / 10):
            gain = min(times / totals[labelled], 1) / np.count_nonzero(totals)
            return dict(cause="mixup", gain=gain, labelled=labelled, detected=detected, times=times)
    return None


def _costliest_error(analysis: Analysis) -> Step | None:
    kind, lost = max(analysis.ap_lost.items(), key=lambda item: item[1])
    # Half, so that a rule that names the cause of these errors comes before this general one.
    return dict(cause=kind.name.lower(), gain=lost / 2, lost=lost) if lost >= 0.02 else None
