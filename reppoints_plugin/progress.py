"""Progress and time left for long work, on stderr."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def clock(seconds: float) -> str:
    """Write a duration as mm:ss, or h:mm:ss."""
    return tqdm.format_interval(round(seconds))


class Progress(tqdm):
    """A bar on a terminal and in a notebook, and an occasional whole line in a log.

    Very short work prints nothing.
    """

    monitor_interval = 0  # Otherwise tqdm starts a thread, which is unsafe when loaders fork.

    def __init__(self, iterable: Iterable | None = None, **options: Any) -> None:
        self.live = sys.stderr.isatty() or "ipykernel" in sys.modules
        if "ipykernel" in sys.modules:  # a notebook gives each burst on stderr a red block
            options["file"] = sys.stdout
        pause = 0.5 if self.live else 15
        bar = "|{bar}|" if self.live else ""
        layout = "{desc}  " + bar + "{n_fmt}/{total_fmt}  {remaining} left{postfix}"
        options |= dict(delay=pause, mininterval=pause, miniters=1, smoothing=0)
        super().__init__(iterable, leave=False, position=0, bar_format=layout, **options)
        if self.total is None:
            self.bar_format = "{desc}  {n_fmt}"

    def display(self, msg: str | None = None, pos: int | None = None) -> bool | None:
        """Draw the bar, or add a line."""
        if self.live:
            return super().display(msg, pos)
        if msg is None:  # an empty one would erase the bar
            print(self, file=sys.stderr, flush=True)
        return False

    def clear(self, nolock: bool = False) -> None:
        """Free the terminal's line for other output."""
        if self.live:
            super().clear(nolock)
