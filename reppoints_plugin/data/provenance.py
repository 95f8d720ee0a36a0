"""Records a run's training and validation images, so that the right images are scored later."""

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from .annotations import Annotations
from .fingerprints import fingerprints_of, is_recognised
from .notes import listing
from .splits import held_out_by_name
from .verify import facts_of

_DIGITS = 16  # of an image's hash, in a list of images


@dataclass(frozen=True)
class TrainedOn:
    """A run's record of its data. It holds hashes, and no pixels or names of images."""

    images: int = 0  # how many the run trained on
    pixels: str = ""  # a hash of those images
    fingerprint: str = ""  # a hash of those images and their labels
    seen: str = ""  # the fingerprints of all images that the weights trained on, in any run
    held_out: str = ""  # the list of validation images, if the run used the automatic split
    # Runs of format 1 stored no such list. `migrate` gives them one of these in its place.
    split_by_seen: bool = False  # whether its validation images are those that `seen` lacks
    split_by_name: bool = False  # whether `held_out_by_name` split the data
    label_file: str = ""  # the training labels, if nothing else is known of the images

    @classmethod
    def read(cls, stored: Any) -> "TrainedOn":
        """Take the record from a file's plain data. Whatever has the wrong type is left out."""
        stored = stored if isinstance(stored, Mapping) else {}
        known = (f.name for f in fields(cls) if isinstance(stored.get(f.name), type(f.default)))
        return cls(**{name: stored[name] for name in known})

    @classmethod
    def of(cls, dataset: Any, seen_before: str = "") -> "TrainedOn":
        """The record of a built dataset, whatever the order, names and folder of its images."""
        rows, seen, held_out = [], seen_before, ""
        for source in _sources(dataset):
            infos = [source.get_data_info(index) for index in range(len(source))]
            paths = [str(info.get("img_path", "")) for info in infos]
            seen = fingerprints_of(paths, seen)
            held_out += getattr(source, "held_out", "")
            for info, path, fact in zip(infos, paths, facts_of(paths), strict=True):
                objects = sorted(map(_rounded, info.get("instances", ())))
                rows.append((fact.digest if fact else os.path.basename(path), _hash(objects, 16)))
        rows.sort()
        pixels = _hash([digest for digest, _ in rows], 32)
        return cls(len(rows), pixels, _hash(rows, 32), seen, held_out)

    def change_to(self, now: "TrainedOn") -> str:
        """Describe how the training set `now` differs. Empty if no difference is known."""
        if self.fingerprint in ("", now.fingerprint):
            return ""
        if self.pixels == now.pixels:
            return "the labels of the training images changed"
        return f"the training images changed ({self.images} then, {now.images} now)"

    def seen_in(self, labels: Annotations) -> list[str]:
        """The names of the training images in `labels`, and of duplicates of training images."""
        seen = is_recognised(self.seen, labels.paths)
        return [image.file_name for image in compress(labels.images, seen)]

    def held_out_in(self, labels: Annotations) -> np.ndarray | None:
        """A mask of the run's validation images. None if it did not use the automatic split."""
        if self.split_by_name:
            return held_out_by_name(labels)
        if self.split_by_seen:
            return ~is_recognised(self.seen, labels.paths)
        return is_listed(self.held_out, labels.paths) if self.held_out else None

    def divided(self, labels: Annotations) -> bool:
        """Whether `labels` is the set that the run split, although it may have changed since."""
        held_out = self.held_out_in(labels)
        if held_out is None or not held_out.any():
            return False
        half = min(len(labels.images), self.images) / 2
        return len(self.seen_in(labels)) >= half if self.seen else self._names(labels)

    def warning(self, labels: Annotations, part: str | None) -> str:
        """Warn if the model trained on some of these images, or may have done so."""
        if seen := self.seen_in(labels):
            return (
                f"The model trained on {len(seen):,} of these {len(labels.images):,} images, or on "
                f"duplicates of them ({listing(seen, 3)}). So its score on them is too high. "
                "Remove them from this split, or score other images."
            )
        if self.seen:
            return ""
        if not self._names(labels):
            return (
                "The model does not record its training images, so it may have seen these. "
                "Check that it did not train on them."
            )
        if self.split_by_name and part == "val":
            return (
                "The model does not record its training images. If you added or removed images in "
                f"{labels.path} after training, some of the scored images may be training images. "
                "In that case, score new images with --data."
            )
        return (
            f"The model trained on {labels.path}, so this score is too high. Choose other images "
            "with --split or --data."
        )

    def _names(self, labels: Annotations) -> bool:
        return bool(self.label_file) and labels.path.resolve() == Path(self.label_file).resolve()


def list_images(paths: Sequence[str]) -> str:
    """A list of images as one string: a hash of each one's pixels."""
    return "".join(sorted({fact.digest[:_DIGITS] for fact in facts_of(paths) if fact}))


def is_listed(listed: str, paths: Sequence[str]) -> np.ndarray:
    """A mask of the images that are in a list from `list_images`."""
    digests = {listed[start : start + _DIGITS] for start in range(0, len(listed), _DIGITS)}
    return np.array([bool(fact and fact.digest[:_DIGITS] in digests) for fact in facts_of(paths)])


def _hash(value: object, digits: int) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:digits]


def _rounded(instance: Mapping[str, Any]) -> tuple[float, ...]:
    box = (round(float(value), 2) for value in instance.get("bbox", ()))
    return int(instance.get("bbox_label", 0)), int(instance.get("ignore_flag", 0)), *box


def _sources(dataset: Any) -> Iterator[Any]:
    """The mmengine datasets inside any wrappers."""
    inner = getattr(dataset, "datasets", None) or [getattr(dataset, "dataset", None)]
    if inner[0] is not None:
        for each in inner:
            yield from _sources(each)
    elif hasattr(dataset, "get_data_info"):
        yield dataset
