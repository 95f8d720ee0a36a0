"""The labels that training, scoring and checking use. They are the same for every format."""

import unicodedata
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import UserError
from .notes import Note
from .records import Id


class ImageEntry(NamedTuple):
    id: Id  # the file's own, or the image's name where the format has none
    file_name: str  # with forward slashes
    size: tuple[int, int] | None  # (width, height), when the labels state it

    @property
    def name(self) -> str:
        """The file name without its folders."""
        return unicodedata.normalize("NFC", self.file_name.rpartition("/")[2])


class Objects(NamedTuple):
    """N labelled objects, as columns."""

    images: np.ndarray  # (N,) indices into `Annotations.images`, ascending
    labels: np.ndarray  # (N,) indices into `Annotations.classes`
    boxes: np.ndarray  # in pixels: (N, 4) as (x1, y1, x2, y2), or (N, 8) as four corners
    areas: np.ndarray  # (N,) the file's own areas, which in COCO are of masks; else the boxes'
    crowd: np.ndarray  # (N,) true for a region that is neither learned nor scored

    def take(self, selection: np.ndarray | slice) -> "Objects":
        return Objects(*(column[selection] for column in self))


class Origin(NamedTuple):
    """Where labels were read from. `read_labels` can read them again from the first four fields."""

    ann_file: Path  # or a folder, in formats with a file for each image
    image_dir: Path
    label_format: str
    subset: str | None
    names_file: Path | None = None  # gave the class names, if another file did
    split_file: Path | None = None  # gave the split's images, if another file did


@dataclass(frozen=True, eq=False)
class Annotations:
    """Clean labels. Images are sorted by name and objects by image and box, whatever their ids."""

    path: Path
    classes: tuple[str, ...]
    category_ids: tuple[Id | None, ...]  # the file's id for each class, if it has the class
    images: tuple[ImageEntry, ...]
    objects: Objects
    notes: tuple[Note, ...]  # about the whole file, even if these labels are only a part of it
    paths: tuple[str, ...] = ()  # of `images`, where their folder is known
    origins: tuple[Origin, ...] = ()  # one for each set that these labels come from

    def objects_in(self, image: int) -> Objects:
        start, stop = self.objects.images.searchsorted([image, image + 1])
        return self.objects.take(slice(start, stop))

    def select(self, chosen: np.ndarray) -> "Annotations":
        """The images where the mask `chosen` is true, with their objects."""
        objects = self.objects.take(chosen[self.objects.images])
        new_index = chosen.cumsum() - 1
        return replace(
            self,
            images=tuple(compress(self.images, chosen)),
            objects=objects._replace(images=new_index[objects.images]),
            paths=tuple(compress(self.paths, chosen)),
        )

    def class_counts(self) -> np.ndarray:
        """The number of objects of each class, without crowds."""
        return np.bincount(self.objects.labels[~self.objects.crowd], minlength=len(self.classes))

    def image_counts(self) -> np.ndarray:
        """The number of objects in each image, without crowds."""
        return np.bincount(self.objects.images[~self.objects.crowd], minlength=len(self.images))

    @property
    def has_objects(self) -> bool:
        """Whether there is anything to learn from or to score."""
        return not self.objects.crowd.all()

    def require_objects(self) -> None:
        if self.has_objects:
            return
        if len(self.objects.crowd):
            raise UserError(
                f"{self.path}: every annotation is a crowd or is marked 'ignore' or 'difficult'. "
                "Training and scoring ignore those. Remove that mark from normal objects."
            )
        findings = "".join(f"; {finding}" for finding in self.notes)
        raise UserError(
            f"{self.path}: there are no annotations to use{findings}. "
            "Export the labels with their boxes."
        )
