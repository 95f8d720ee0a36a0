"""Notes for the user about what was changed or skipped in the data."""

from collections.abc import Sequence
from typing import NamedTuple

EXAMPLES = 3


class Note(NamedTuple):
    """One kind of finding, how often it occurs, and its first examples."""

    what: str
    total: int
    examples: tuple[str, ...]

    def __str__(self) -> str:
        more = ", ..." if self.total > EXAMPLES == len(self.examples) else ""
        return f"{self.what}: {self.total:,} ({', '.join(self.examples)}{more})"


def note(what: str, cases: Sequence[str]) -> list[Note]:
    """One note on `cases`, or none when there are no cases."""
    return [Note(what, len(cases), tuple(dict.fromkeys(cases))[:EXAMPLES])] if cases else []


def listing(names: Sequence[str], limit: int = 8) -> str:
    """The first names in quotes, for a message."""
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(map(repr, names[:limit])) + rest


def counted(number: float, one: str, many: str = "") -> str:
    """As in "1 image" and "2,000 images"."""
    return f"1 {one}" if number == 1 else f"{number:,} {many or one + 's'}"
