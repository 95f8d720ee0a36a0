"""The report as one HTML file, with no script and nothing to fetch. page.html has its words."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import jinja2
import numpy as np

from ...data.notes import counted
from ..matching import ranks_within
from ..threshold import trade_off
from .analysis import Analysis
from .errors import Error, describe
from .next_steps import next_steps
from .pictures import picture


def render(analysis: Analysis, title: str, notes: Sequence[str], errors_file: str) -> bytes:
    """The page in UTF-8. `errors_file` is the name of the CSV file beside it."""
    # Escaping is on, so that class and file names stay text.
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        extensions=["jinja2.ext.do", "jinja2.ext.loopcontrols"],
        autoescape=True,
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters.update(number="{:,}".format, counted=counted, varied=_varied)
    environment.filters.update(figure=lambda value: f"{value:.3f}" if value >= 0 else "\N{EN DASH}")
    page = environment.get_template("page.html").render(
        vars(analysis),
        analysis=analysis,
        title=title,
        notes=notes,
        errors_file=errors_file,
        steps=next_steps(analysis),
        levels=np.linspace(0, 1, 101),
        trade_off=partial(trade_off, analysis.matches),
        describe=partial(describe, analysis.data, analysis.matches),
        picture=partial(picture, analysis.data, analysis.matches),
    )
    # A file name that is not UTF-8 holds lone surrogates.
    return page.encode(errors="backslashreplace")


def _varied(errors: list[Error], count: int) -> list[Error]:
    """The first `count` errors, but an image is used twice only if there are too few images."""
    images = np.array([error.image for error in errors], dtype=int)
    return [errors[i] for i in sorted(ranks_within(images).argsort(kind="stable")[:count])]
