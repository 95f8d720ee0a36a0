"""Checks a dataset before training or scoring."""

import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import compress

import numpy as np

from .. import geometry
from ..errors import UserError
from .annotations import Annotations
from .copies import find_links, group
from .images import MissingImage, labels_are_on_raw_image
from .notes import Note, listing, note
from .report import CheckedSplit, Report
from .sets import Split
from .verify import ImageFacts, verify_images

_LISTED_PROBLEMS = 20


def check_data(
    splits: Mapping[str, Split],
    notes: Sequence[Note] = (),
    scale: tuple[int, int] | None = None,
    stride: int = 8,
    tile: int | None = None,
) -> Report:
    """Decode every image of every split. Raise a `UserError` for anything that would break a run.

    Args:
        splits: By name, all with the same classes.
        notes: Notes about the files that are not used.
        scale: The (long, short) sides that images are resized to fit, in either order.
        stride: The smallest stride of the model, in pixels of the resized image.
        tile: The tile size, if tiles are resized instead of whole images.
    """
    for name, split in splits.items():
        if name != "test" or len(splits) == 1:  # An unlabelled test set does not stop training.
            split.labels.require_objects()
    facts = _verify(splits)
    checked, advice = {}, []
    for name, split in splits.items():
        data = split.labels
        own = [facts[path] for path in data.paths]
        small, fix = _small_objects(data, own, scale, stride, tile)
        advice.append(fix)
        found = _image_notes(data, own) + small + _labelled_twice(data, own)
        checked[name] = CheckedSplit(split.part, data, found)
    return Report(
        data.classes, checked, [*notes, *_leaks(checked, facts), *_class_notes(checked)], advice[0]
    )


def _verify(splits: Mapping[str, Split]) -> dict[str, ImageFacts]:
    """The facts of each image by its path. One error lists all images that cannot be used."""
    facts, problems = {}, {}
    for data in (split.labels for split in splits.values()):
        outcomes = verify_images(data.paths)
        for image, path in zip(data.images, data.paths, strict=True):
            outcome = outcomes[path]
            if isinstance(outcome, UserError):
                problems[path] = outcome
                continue
            facts[path] = outcome
            try:
                labels_are_on_raw_image(path, outcome[:2], outcome.orientation, image.size)
            except UserError as error:
                problems[path] = error
    if not problems:
        return facts

    missing = [path for path, error in problems.items() if isinstance(error, MissingImage)]
    lines = [str(error) for error in problems.values()]
    if len(missing) > 2 or (missing and not facts):
        lines = [str(error) for error in problems.values() if not isinstance(error, MissingImage)]
        lines.append(
            f"These images were not found: {listing(missing, 2)}. Give their folder with --images "
            "DIR, or remove them from the labels."
        )
    files = ", ".join(dict.fromkeys(split.title for split in splits.values()))
    count = "1 image" if len(problems) == 1 else f"{len(problems):,} images"
    if len(lines) > _LISTED_PROBLEMS:  # The count comes last too, where it is seen.
        lines.append(f"In total, {count} cannot be used. Repair or remove them.")
    raise UserError(f"{files}: {count} cannot be used.\n  " + "\n  ".join(lines))


def _image_notes(data: Annotations, facts: list[ImageFacts]) -> list[Note]:
    cases = defaultdict(list)
    folders = [origin.image_dir for origin in data.origins]
    for image, path, fact in zip(data.images, data.paths, facts, strict=True):
        if all(path.lower() != os.path.join(own, image.file_name).lower() for own in folders):
            cases["images found, but not at the path in the labels"].append(image.file_name)
        if fact.orientation == 1:
            continue
        if labels_are_on_raw_image(path, fact[:2], fact.orientation, image.size):
            what = "images whose labels fit the unrotated image (their EXIF rotation is ignored)"
        elif image.size and fact.orientation > 4 and fact.width != fact.height:
            what = "images rotated by their EXIF tag"
        else:
            what = "images rotated by their EXIF tag; check that their labels are rotated too"
        cases[what].append(image.file_name)
    return [finding for what, names in cases.items() for finding in note(what, names)]


def _small_objects(
    data: Annotations,
    facts: list[ImageFacts],
    scale: tuple[int, int] | None,
    stride: int,
    tile: int | None,
) -> tuple[list[Note], str]:
    """Report objects that are narrower than the stride after resizing. If many are, add advice."""
    objects = data.objects.take(~data.objects.crowd)
    sizes = np.sort([(fact.width, fact.height) for fact in facts], axis=1)
    resized = sides = geometry.sides(objects.boxes).min(axis=1)
    what = f"objects narrower than the model's smallest stride of {stride} px"
    if scale:
        zooms = (np.sort(scale) / sizes.clip(None, tile or 2**31)).min(axis=1)
        resized = sides * zooms[objects.images]
        what += f" after resizing {'tiles' if tile else 'images'} to {max(scale)}x{min(scale)}"
    lost = resized < stride
    notes = note(what, [data.images[index].file_name for index in objects.images[lost]])
    if not (scale and notes) or lost.mean() < 0.25:
        return notes, ""
    # Choose tiles in which the median small object is two strides wide, without enlarging it.
    side = 32 * round(min(scale) * max(1, float(np.median(sides[lost])) / (2 * stride)) / 32)
    fix = "Raise --size"
    if side * 2 <= np.median(sizes[:, 1]) and side < (tile or 2**31):
        fix = f"Train with --tile {side}"
    return notes, (
        f"{lost.mean():.0%} of the objects are too small to be found at this size. Their typical "
        f"width is {np.median(resized[lost]):.0f} px. {fix}."
    )


def _labelled_twice(data: Annotations, facts: list[ImageFacts]) -> list[Note]:
    objects = data.objects.take(~data.objects.crowd)
    # Objects are sorted by image, box and class, so copies are neighbours.
    rows = np.column_stack([objects.images, objects.labels, objects.boxes])
    copies = objects.images[1:][(rows[1:] == rows[:-1]).all(axis=1)]
    notes = note("objects labelled twice (both kept)", [data.images[i].file_name for i in copies])
    if len(data.origins) == 1:
        return notes
    uses = Counter(fact.digest for fact in facts)
    repeated = compress(data.images, (uses[fact.digest] > 1 for fact in facts))
    what = "images that occur more than once in the datasets, each kept with its own labels"
    return notes + note(what, [image.file_name for image in repeated])


def _leaks(checked: Mapping[str, CheckedSplit], facts: Mapping[str, ImageFacts]) -> list[Note]:
    """Report images that have a duplicate or a neighbouring video frame in an earlier split."""
    parts = [split.part for split in checked.values()]
    if len(parts) == 1 or parts == ["train", "val"]:  # The automatic split has its own notes.
        return []
    roles = [role for role, split in checked.items() for _ in split.data.images]
    names = [image.file_name for split in checked.values() for image in split.data.images]
    links = find_links(names, [facts[p] for split in checked.values() for p in split.data.paths])
    copies = group(len(names), links.copies)
    first_of_group = np.unique(copies, return_index=True)[1]
    # Report each image once, with the first match that it has in an earlier split.
    pairs = [("copies", twin, index) for index, twin in enumerate(first_of_group[copies].tolist())]
    pairs += [("neighbouring frames", min(pair), max(pair)) for pair in links.frames.tolist()]
    cases, reported = defaultdict(list), set()
    for kind, twin, index in pairs:
        if roles[twin] != roles[index] and index not in reported:
            reported.add(index)
            what = f"{roles[index]} images with {kind} in {roles[twin]} (scores will be too high)"
            cases[what].append(" ~ ".join(dict.fromkeys([names[index], names[twin]])))
    return [finding for what, examples in cases.items() for finding in note(what, examples)]


def _class_notes(checked: Mapping[str, CheckedSplit]) -> list[Note]:
    if "train" not in checked:
        return []
    data = checked["train"].data
    counts = zip(data.classes, data.class_counts(), strict=True)
    spellings = Counter(name.casefold() for name in data.classes)
    alike = [repr(name) for name in data.classes if spellings[name.casefold()] > 1]
    notes = note("classes with no object in train", [repr(n) for n, count in counts if not count])
    return notes + note("classes that differ only in letter case, kept as separate classes", alike)
