"""The result of a data check, as text."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from rich.console import Console
from rich.table import Table
from rich.text import Text

from .. import geometry
from ..settings import COCO_DETECTIONS
from .annotations import Annotations, Origin
from .formats import FORMATS
from .notes import Note, counted, listing


class CheckedSplit(NamedTuple):
    part: str | None  # 'train' or 'val', for a part of the automatic split
    data: Annotations
    notes: list[Note]  # from the checks; `data` has those from reading


@dataclass(frozen=True)
class Report:
    classes: tuple[str, ...]
    splits: dict[str, CheckedSplit]
    notes: list[Note]  # on the dataset as a whole
    advice: str

    @property
    def most_objects(self) -> int:
        """The most objects in one image of any split."""
        return max(int(split.data.image_counts().max()) for split in self.splits.values())

    def summary(self) -> str:
        """A few lines to print before a run: the counts, and what was changed or found."""
        counts = [
            f"{name} {counted(len(split.data.images), 'image')}, "
            f"{counted(int(split.data.image_counts().sum()), 'object')}"
            for name, split in self.splits.items()
        ]
        head = [
            f"Data: {'; '.join(counts)}",
            f"Classes ({len(self.classes)}): {listing(self.classes)}",
        ]
        return "\n".join([*head, *(f"  {line}" for line in self._findings())])

    def details(self) -> str:
        """The files, the counts by split and by class, the sizes of boxes, and every finding."""
        files = [
            _printable(f"{name}: {_describe(origin)}")
            for name, split in self.splits.items()
            for origin in split.data.origins
        ]
        findings = self._findings() or ["Nothing is changed or dropped."]
        blocks = [files, self._split_table(), self._class_table(), findings]
        return "\n\n".join("\n".join(block) for block in blocks)

    def _findings(self) -> list[str]:
        lines = []
        for name, (part, data, notes) in self.splits.items():
            # Both parts of an automatic split have the same notes, which are printed once.
            source = data.path.name if part else name
            if part:
                lines.append(
                    f"{source}: there is no validation split, so the automatic split uses some "
                    "images for validation. They are the same in every run."
                )
            if not data.has_objects:
                lines.append(f"{name}: this split has no objects, so it cannot be scored.")
            lines += [f"{source}: {finding}" for finding in data.notes]
            lines += [f"{name}: {finding}" for finding in notes]
        lines += map(str, self.notes)
        if self.most_objects > COCO_DETECTIONS:
            lines.append(
                f"One image has {self.most_objects} objects, but COCO scores only "
                f"{COCO_DETECTIONS} detections. Training with --data raises this limit for you."
            )
        # A file's name may hold a line break, or a terminal's control codes.
        return [_printable(line) for line in dict.fromkeys([*lines, self.advice]) if line]

    def _split_table(self) -> list[str]:
        rows = [["split", "images", "empty", "objects", "crowds", "most in an image"]]
        for name, split in self.splits.items():
            counts = split.data.image_counts()
            crowds = split.data.objects.crowd.sum()
            numbers = len(counts), (counts == 0).sum(), counts.sum(), crowds, counts.max()
            rows.append([name, *(f"{number:,}" for number in numbers)])
        return _table(rows)

    def _class_table(self) -> list[str]:
        every = [split.data for split in self.splits.values()]
        counts = np.stack([data.class_counts() for data in every], axis=1)
        objects = [data.objects.take(~data.objects.crowd) for data in every]
        labels = np.concatenate([part.labels for part in objects])
        boxes = np.concatenate([part.boxes for part in objects])
        sizes = np.sqrt(geometry.areas(boxes))

        rows = [["class", *self.splits, "smallest", "median", "largest"]]
        for label, name in enumerate(self.classes):
            own = sizes[labels == label]
            spread = [f"{v:.0f}" for v in np.percentile(own, [0, 50, 100])] if own.size else "---"
            rows.append([_printable(name), *(f"{count:,}" for count in counts[label]), *spread])
        return [*_table(rows), "A box's size is the square root of its area, in pixels."]


def _describe(origin: Origin) -> str:
    """The files that gave a split's labels, images, class names and list of images."""
    subset = f" ({origin.subset})" if origin.subset else ""
    parts = [f"{FORMATS[origin.label_format].TITLE} in {origin.ann_file}{subset}"]
    parts.append(f"images in {origin.image_dir}")
    parts += [f"class names in {origin.names_file}"] if origin.names_file else []
    parts += [f"listed in {origin.split_file}"] if origin.split_file else []
    return ", ".join(parts)


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    """Align the first column to the left, and the others to the right."""
    table = Table(box=None, pad_edge=False)
    for column, heading in enumerate(rows[0]):
        table.add_column(Text(heading), justify="right" if column else "left")
    for row in rows[1:]:
        table.add_row(*map(Text, row))  # As `Text`, a class named '[red]' is not markup.
    text = io.StringIO()
    Console(file=text, width=10_000, color_system=None, force_jupyter=False).print(table)
    return text.getvalue().splitlines()
