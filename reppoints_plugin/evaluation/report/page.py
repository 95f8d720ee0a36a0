"""The report as one HTML file, with no script and nothing to fetch."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import jinja2
import numpy as np

from ...data.annotations import Annotations
from ...data.notes import counted
from ..coco_ap import CocoScores
from ..confusion import confusions
from ..matching import Matches
from ..threshold import trade_off
from ..tide import ap_lost, diagnose
from . import charts, tables
from .galleries import choose_examples
from .pictures import picture


def render(
    title: str,
    data: Annotations,
    image_paths: Mapping[int, str | None],
    matches: Matches,
    scores: CocoScores,
    score_thr: float | None,
    notes: Sequence[str],
) -> bytes:
    """The page in UTF-8. `image_paths` has every scored image, by its place in `data`."""
    cut = score_thr or 0.0
    diagnosis = diagnose(matches)
    cells = confusions(matches, diagnosis, cut)
    # Escaping is on, so that class and file names stay text.
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters.update(figure=_figure, number="{:,}".format, counted=counted)
    page = environment.get_template("page.html").render(
        title=title,
        notes=notes,
        data=data,
        images=len(image_paths),
        figures=scores.figures(),
        ious=scores.ious,
        totals={area: totals.sum() for area, totals in scores.totals.items()},
        score_thr=score_thr,
        cut=cut,
        at_cut=trade_off(matches, np.array([cut])),
        error_counts={kind.name: count for kind, count in diagnosis.counts().items()},
        ap_lost={kind.name: lost for kind, lost in ap_lost(matches, diagnosis).items()},
        class_rows=tables.class_rows(data.classes, matches, scores, cut),
        matrix=tables.matrix(data.classes, cells),
        mixups=tables.mixups(data.classes, cells),
        by_iou=charts.by_iou(scores),
        by_class=charts.by_class(data.classes, matches),
        by_threshold=charts.by_threshold(matches),
        galleries=choose_examples(data.classes, matches, diagnosis, cut),
        picture=lambda example: picture(example, data, image_paths[example.image], matches),
    )
    # A file name that is not UTF-8 holds lone surrogates.
    return page.encode(errors="backslashreplace")


def _figure(value: float) -> str:
    return "\N{EN DASH}" if math.isnan(value) or value < 0 else f"{value:.3f}"
