"""The automatic split of labels that come without a validation set.

Copies and neighbouring frames form a group, and each group draws its own lot, so that what is
added to a set does not move what was there.
"""

import hashlib
import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from ..errors import UserError
from .annotations import Annotations
from .copies import find_links, group, roboflow_source, series_key
from .notes import Note, note
from .verify import ImageFacts

VALIDATION_SHARE = 0.2
PARTS = ("train", "val", "train-v1", "val-v1")  # The last two are `held_out_by_name`'s.


class TooFewImages(UserError):
    """The labels cannot be divided."""


class Division(NamedTuple):
    held_out: np.ndarray  # a mask over the images
    notes: list[Note]


def divide(
    data: Annotations, facts: Sequence[ImageFacts | None], keep_in_train: Collection[str] = ()
) -> Division:
    """Choose the images to validate on. Both sides have objects, and every class trains."""
    data.require_objects()
    names = [image.file_name for image in data.images]
    labelled = data.image_counts() > 0
    links = find_links(names, facts)
    groups = group(len(names), *links)
    lots = _lots(names, facts, groups)
    notes = []
    if np.bincount(groups[labelled]).max() > 0.9 * labelled.sum():
        # One video. Its end is as far from the rest as any frames can be.
        groups = group(len(names), links.copies)
        if len(set(groups[labelled])) < 2:  # from a fixed camera, with little that moves
            groups = group(len(names), links.identical)
        lots = _lots_from_the_end(names, groups)
        what = "frames of one unbroken run, so the last are held out, and resemble those before"
        notes += note(what, names)
    if len(set(groups[labelled])) < 2:
        raise TooFewImages(
            f"{data.path}: only one image has objects, not counting copies, which is too few to "
            "divide into training and validation. Label more images, or add a validation set."
        )

    held_out = _draw(data, groups, lots)[groups]
    kept = np.isin(groups, groups[[name in keep_in_train for name in names]])
    if (held_out & ~kept & labelled).any():
        moved = [names[index] for index in np.flatnonzero(held_out & kept)]
        notes += note("images kept out of validation, as the checkpoint trained on them", moved)
        held_out &= ~kept
    together = [names[index] for index in np.flatnonzero(np.bincount(groups)[groups] > 1)]
    notes += note("copies and neighbouring frames, each kept on one side with its like", together)
    return Division(held_out, notes)


def _lots(names: list[str], facts: Sequence[ImageFacts | None], groups: np.ndarray) -> np.ndarray:
    """A number in 0-1 for each group, from its original: the image with the first, shortest name.

    It is drawn from the pixels, so that renaming or copying a file changes nothing. Roboflow
    makes new pixels in each export, but keeps the name.
    """
    lots = np.empty(groups.max() + 1)
    sources = list(map(roboflow_source, names))
    plain = [source or os.path.basename(name) for source, name in zip(sources, names, strict=True)]
    for index in sorted(range(len(names)), key=lambda i: (len(plain[i]), plain[i]), reverse=True):
        fact = facts[index]
        key = sources[index] or (fact.digest if fact else plain[index])
        lots[groups[index]] = int(hashlib.sha256(ascii(key).encode()).hexdigest()[:12], 16) / 16**12
    return lots


def _lots_from_the_end(names: list[str], groups: np.ndarray) -> np.ndarray:
    """For each group, the share of the images that come after its first."""
    lots = np.empty(groups.max() + 1)
    backwards = sorted(range(len(names)), key=lambda index: series_key(names[index]), reverse=True)
    for position, index in enumerate(backwards):
        lots[groups[index]] = position / len(names)
    return lots


def _draw(data: Annotations, groups: np.ndarray, lots: np.ndarray) -> np.ndarray:
    """A mask of the groups that are held out, taken in the order of their lots."""
    objects = data.objects.take(~data.objects.crowd)
    pairs = np.unique(groups[objects.images] * len(data.classes) + objects.labels)
    pair_groups, pair_labels = np.divmod(pairs, len(data.classes))
    labels_of = defaultdict(list)
    for number, label in zip(pair_groups.tolist(), pair_labels.tolist(), strict=True):
        labels_of[number].append(label)
    groups_in_train = np.bincount(pair_labels).tolist()  # for each class
    sizes = np.bincount(groups)
    order = np.argsort(lots, kind="stable").tolist()

    def leaves_its_classes(number: int) -> bool:
        return all(groups_in_train[label] > 1 for label in labels_of.get(number, ()))

    held_out = np.zeros(len(lots), dtype=bool)
    room = len(groups) / 2  # Training keeps at least half.
    for number in order:
        if lots[number] < VALIDATION_SHARE and sizes[number] <= room and leaves_its_classes(number):
            held_out[number] = True
            room -= sizes[number]
            for label in labels_of.get(number, ()):
                groups_in_train[label] -= 1
    if not held_out[pair_groups].any():  # In a small set, the next lot is taken.
        candidates = [n for n in order if n in labels_of and leaves_its_classes(n)]
        if not candidates:
            raise TooFewImages(
                f"{data.path}: each image is the only one of a class, which is too few to divide "
                "into training and validation. Label more images, or add a validation set."
            )
        held_out[min(candidates, key=lambda number: sizes[number] > room)] = True
    return held_out


def held_out_by_name(data: Annotations) -> Division:
    """The split of runs whose checkpoints have format 1, by which they resume and are scored."""
    data.require_objects()
    labelled = {data.images[index].file_name for index in np.flatnonzero(data.image_counts())}
    lots = {
        image.file_name: hashlib.sha256(b"reppoints" + ascii(image.name).encode()).digest()
        for image in data.images
    }
    held_out: set[str] = set()
    for names, least in ((labelled, 1), (lots.keys() - labelled, 0)):
        drawn = sorted(names, key=lambda name: (lots[name], name))
        held_out.update(drawn[: max(least, round(VALIDATION_SHARE * len(drawn)))])
    what = "images held out by their names, as in the checkpoint's run"
    mask = np.array([image.file_name in held_out for image in data.images])
    return Division(mask, note(what, sorted(held_out)))
