"""The automatic split of labels that come without a validation set.

Duplicates and neighbouring video frames form a group. A hash of each group decides its split, so
adding images to a set rarely moves the old ones.
"""

import hashlib
import os
from collections.abc import Sequence
from itertools import compress

import numpy as np

from ..errors import UserError
from .annotations import Annotations
from .copies import find_links, group, roboflow_source, series_key
from .formats.coco import images_with_plain_boxes
from .notes import Note, note
from .records import id_key
from .verify import ImageFacts

VALIDATION_SHARE = 0.2
_LEAST_SHARE, _MOST_SHARE = 0.1, 0.3


class TooFewImages(UserError):
    """The images cannot be split into training and validation."""


def divide(
    data: Annotations, facts: Sequence[ImageFacts | None], keep_in_train: frozenset[str]
) -> tuple[np.ndarray, list[Note]]:
    """A mask of the validation images. Both splits have objects, and training has every class.

    Args:
        keep_in_train: The names of images that go to validation only if no others can.
    """
    data.require_objects()
    names = [image.file_name for image in data.images]
    labelled = data.image_counts() > 0
    links = find_links(names, facts)
    groups = group(len(names), *links)
    ranks = _ranks_by_hash(names, facts, groups)
    notes = []
    if np.bincount(groups[labelled]).max() > (1 - _LEAST_SHARE) * labelled.sum():
        # The set is one video. Its last frames differ most from the rest, so they are held out.
        groups = group(len(names), links.copies, links.variants)
        if np.bincount(groups).max() > _MOST_SHARE * len(names):  # A fixed camera's frames match.
            groups = group(len(names), links.identical)
        ranks = _ranks_from_the_end(names, groups)
        what = "frames of one video (validation uses the last ones, so its score may be too high)"
        notes += note(what, names)

    kept = np.unique(groups[[name in keep_in_train for name in names]])
    held_out = usual = _choose(data, groups, ranks, set())[groups]
    if not usual.any():
        raise TooFewImages(
            f"{data.path}: there are too few labelled images to split into training and "
            "validation. Duplicates count as one image, and training needs every class. Label more "
            "images, or add a validation split."
        )
    if len(kept) and (unseen := _choose(data, groups, ranks, set(kept))[groups]).any():
        held_out = unseen
    together = np.bincount(groups)[groups] > 1
    for what, mask in (
        ("images kept out of validation, as the checkpoint trained on them", usual & ~held_out),
        (
            "images kept in the same split as their duplicates or neighbouring video frames",
            together,
        ),
    ):
        notes += note(what, list(compress(names, mask)))
    if not _LEAST_SHARE <= (share := held_out.mean()) <= _MOST_SHARE:
        cause = "there are too few images, or too many of them are duplicates or video frames"
        if share < _LEAST_SHARE <= usual.mean():
            cause = "the checkpoint trained on the other images"
        what = f"validation uses {share:.0%} of the images, not 10% to 30%, because {cause}"
        notes += note(what, list(compress(names, held_out)))
    return held_out, notes


def _age(name: str) -> tuple[int, str]:
    """A sort key that puts an original's name before a copy's name or a higher number."""
    return len(name), name


def _ranks_by_hash(
    names: list[str], facts: Sequence[ImageFacts | None], groups: np.ndarray
) -> np.ndarray:
    """A hash in 0-1 for each group, from the image with the shortest name in it.

    It is a hash of the pixels, so that renaming or copying a file changes nothing. Roboflow
    makes new pixels in each export, but keeps the name.
    """
    ranks = np.empty(groups.max() + 1)
    sources = list(map(roboflow_source, names))
    plain = [source or os.path.basename(name) for source, name in zip(sources, names, strict=True)]
    for index in sorted(range(len(names)), key=lambda i: _age(plain[i]), reverse=True):
        fact = facts[index]
        key = ascii(sources[index] or (fact.digest if fact else plain[index]))
        ranks[groups[index]] = int(hashlib.sha256(key.encode()).hexdigest()[:12], 16) / 16**12
    return ranks


def _ranks_from_the_end(names: list[str], groups: np.ndarray) -> np.ndarray:
    """For each group, the fraction of the images that come after its first image."""
    ranks = np.empty(groups.max() + 1)
    backwards = sorted(range(len(names)), key=lambda index: series_key(names[index]), reverse=True)
    for position, index in enumerate(backwards):
        ranks[groups[index]] = position / len(names)
    return ranks


def _choose(data: Annotations, groups: np.ndarray, ranks: np.ndarray, kept: set) -> np.ndarray:
    """A mask of the groups to hold out, none of them in `kept`. It is empty if none can be."""
    objects = data.objects.take(~data.objects.crowd)
    owners, sizes = groups[objects.images], np.bincount(groups)
    # The first image of each class stays in training. Images that are added later cannot move it.
    places = np.argsort(sorted(range(len(groups)), key=lambda i: _age(data.images[i].name)))
    by_place = np.argsort(places[objects.images], kind="stable")
    firsts = set(owners[by_place][np.unique(objects.labels[by_place], return_index=True)[1]])
    least, most = _LEAST_SHARE * len(groups), _MOST_SHARE * len(groups)
    free = [number for number in np.argsort(ranks, kind="stable") if number not in kept]

    held_out, count = np.zeros(len(ranks), dtype=bool), 0
    for number in free:
        is_wanted = ranks[number] < VALIDATION_SHARE or count < least
        if is_wanted and count + sizes[number] <= most and number not in firsts:
            held_out[number] = True
            count += sizes[number]

    # A small set may need more. Add the smallest groups that leave every class in training.
    labelled = set(owners)
    spare = [number for number in free if number in labelled and not held_out[number]]
    for number in sorted(spare, key=lambda n: (max(count + sizes[n], most), n in firsts)):
        if held_out[owners].any() and (count >= least or count + sizes[number] > len(groups) / 2):
            break
        trained = objects.labels[~held_out[owners] & (owners != number)]
        if len(np.unique(trained)) == len(np.unique(objects.labels)):
            held_out[number] = True
            count += sizes[number]
    return held_out & held_out[owners].any()


def held_out_by_name(data: Annotations) -> np.ndarray:
    """The split that runs of format 1 used. They still need it for resuming and scoring."""
    data.require_objects()
    with_objects = [data.images[index] for index in np.flatnonzero(data.image_counts())]
    if data.path.suffix.lower() == ".json":  # Those runs read no object from a mask.
        boxed = images_with_plain_boxes(data.path)
        with_objects = [image for image in with_objects if id_key(image.id) in boxed]
    labelled = {image.file_name for image in with_objects}
    hashes = {
        image.file_name: hashlib.sha256(b"reppoints" + ascii(image.name).encode()).digest()
        for image in data.images
    }
    held_out: set[str] = set()
    for names, least in ((labelled, 1), (hashes.keys() - labelled, 0)):
        drawn = sorted(names, key=lambda name: (hashes[name], name))
        held_out.update(drawn[: max(least, round(VALIDATION_SHARE * len(drawn)))])
    return np.array([image.file_name in held_out for image in data.images])
