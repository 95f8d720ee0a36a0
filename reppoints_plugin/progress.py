"""Progress and time left for long work, on stderr."""

import sys
import time
from collections.abc import Iterable, Iterator, Sized
from typing import TypeVar

T = TypeVar("T")


def clock(seconds: float) -> str:
    """Write a duration as m:ss, or h:mm:ss."""
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes}:{seconds:02}"


class Progress:
    """One line that rewrites itself on a terminal, and an occasional new line in a log.

    Work that ends within a moment prints nothing.
    """

    def __init__(self, total: int | None, done: int = 0) -> None:
        self.total = total
        self.first = done
        self.started = self.shown = time.monotonic()
        self.live = sys.stderr.isatty()
        self.width = 0

    def time_left(self, done: int) -> str:
        """Say how long the rest will take at the pace so far; empty if that is unknown."""
        if self.total is None or not self.first < done < self.total:
            return ""
        pace = (time.monotonic() - self.started) / (done - self.first)
        return f"  {clock(pace * (self.total - done))} left"

    def update(self, done: int, text: str) -> None:
        """Show `text` and the time left, if the last line is old enough."""
        if time.monotonic() - self.shown < (0.5 if self.live else 15):
            return
        self.shown = time.monotonic()
        line = text + self.time_left(done)
        if self.live:
            print("\r" + line.ljust(self.width), end="", file=sys.stderr, flush=True)
            self.width = len(line)
        else:
            print(line, file=sys.stderr, flush=True)

    def clear(self) -> None:
        """Free the terminal's line for other output."""
        if self.width:
            print("\r" + " " * self.width + "\r", end="", file=sys.stderr, flush=True)
            self.width = 0


def track(items: Iterable[T], label: str, total: int | None = None) -> Iterator[T]:
    """Yield `items`, showing how many are done."""
    if total is None and isinstance(items, Sized):
        total = len(items)
    progress = Progress(total)
    try:
        for done, item in enumerate(items, start=1):
            yield item
            progress.update(done, f"{label} {done}" + (f"/{total}" if total else ""))
    finally:
        progress.clear()
