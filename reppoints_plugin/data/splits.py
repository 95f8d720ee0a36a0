"""The automatic split of labels that come without a validation set.

Copies and neighbouring frames form a group, and each group draws its own lot, so that what is
added to a set does not move what was there.
"""

import hashlib
import os
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..errors import UserError
from .annotations import Annotations
from .copies import find_links, group, roboflow_source, series_key
from .formats.coco import images_with_plain_boxes
from .notes import Note, note
from .records import id_key
from .verify import ImageFacts

VALIDATION_SHARE = 0.2
PARTS = ("train", "val", "train-v1", "val-v1")  # The last two are `held_out_by_name`'s.


class TooFewImages(UserError):
    """The labels cannot be divided."""


class Division(NamedTuple):
    held_out: np.ndarray  # a mask over the images
    notes: list[Note]


@lru_cache(maxsize=2)
def divide(
    data: Annotations, facts: tuple[ImageFacts | None, ...], keep_in_train: frozenset[str]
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
        groups = group(len(names), links.copies, links.namesakes)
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


def _age(name: str) -> tuple[int, str]:
    """A sort key, by which a copy's name, or a higher number, comes later."""
    return len(name), name


def _lots(names: list[str], facts: Sequence[ImageFacts | None], groups: np.ndarray) -> np.ndarray:
    """A number in 0-1 for each group, from its original: the image with the first, shortest name.

    It is drawn from the pixels, so that renaming or copying a file changes nothing. Roboflow
    makes new pixels in each export, but keeps the name.
    """
    lots = np.empty(groups.max() + 1)
    sources = list(map(roboflow_source, names))
    plain = [source or os.path.basename(name) for source, name in zip(sources, names, strict=True)]
    for index in sorted(range(len(names)), key=lambda i: _age(plain[i]), reverse=True):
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
    numbers, sizes = groups[objects.images], np.bincount(groups)
    # The first image of each class trains. Later ones, which a growing set adds, cannot move it.
    places = np.argsort(sorted(range(len(groups)), key=lambda i: _age(data.images[i].name)))
    by_place = np.argsort(places[objects.images], kind="stable")
    firsts = set(numbers[by_place][np.unique(objects.labels[by_place], return_index=True)[1]])

    held_out = np.zeros(len(lots), dtype=bool)
    room = len(groups) / 2  # Training keeps at least half.
    for number in np.argsort(lots, kind="stable").tolist():
        if lots[number] < VALIDATION_SHARE and sizes[number] <= room and number not in firsts:
            held_out[number] = True
            room -= sizes[number]
    if not held_out[numbers].any():  # In a small set, the next lot is taken.
        in_order = sorted(set(numbers), key=lambda n: (sizes[n] > room, n in firsts, lots[n]))
        spare = (n for n in in_order if set(objects.labels[numbers != n]) == set(objects.labels))
        if (chosen := next(spare, None)) is None:
            raise TooFewImages(
                f"{data.path}: each image is the only one of a class, which is too few to divide "
                "into training and validation. Label more images, or add a validation set."
            )
        held_out[chosen] = True
    return held_out


@lru_cache(maxsize=2)
def held_out_by_name(data: Annotations) -> Division:
    """The split of runs whose checkpoints have format 1, by which they resume and are scored."""
    data.require_objects()
    with_objects = [data.images[index] for index in np.flatnonzero(data.image_counts())]
    if data.path.suffix.lower() == ".json":  # Those runs read no object from a mask.
        boxed = images_with_plain_boxes(data.path)
        with_objects = [image for image in with_objects if id_key(image.id) in boxed]
    labelled = {image.file_name for image in with_objects}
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
