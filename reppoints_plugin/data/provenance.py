"""What a checkpoint trained on, so that it is not validated on the same images.

The record is plain data, with no pixels or file names in it. `images` and `fingerprint` describe
the run's training set. `seen` has a mark for each image that the weights met, in earlier runs too.
"""

import hashlib
import os
from collections.abc import Iterator, Mapping
from typing import Any

from ..errors import UserError
from .layout import Split
from .marks import is_marked, join_marks, marks_of
from .notes import listing
from .verify import facts_of

Record = Mapping[str, Any]


def trained_on(dataset: Any, earlier: Record | None = None) -> dict[str, Any]:
    """The record of a built dataset. `earlier` is that of the weights that it goes on to train."""
    marks = str((earlier or {}).get("seen", ""))
    rows, by_name = [], False
    for leaf in _leaves(dataset):
        infos = [leaf.get_data_info(index) for index in range(len(leaf))]
        paths = [str(info.get("img_path", "")) for info in infos]
        facts = facts_of(paths)
        marks = join_marks(marks, marks_of(paths, facts))
        for info, path, fact in zip(infos, paths, facts, strict=True):
            objects = sorted(
                (int(o.get("bbox_label", 0)), int(o.get("ignore_flag", 0)), *_rounded(o))
                for o in info.get("instances", ())
            )
            rows.append((fact.digest if fact else os.path.basename(path), _hash(objects, 16)))
        by_name |= getattr(leaf, "part", None) == "train-v1"
    rows.sort()
    return dict(
        images=len(rows),
        pixels=_hash([digest for digest, _ in rows], 32),
        fingerprint=_hash(rows, 32),
        seen=marks,
        split_by_name=by_name,
    )


def trained_on_of_format_1(config: Mapping[str, Any]) -> dict[str, Any]:
    """All that a checkpoint of format 1 tells: the label files that its config names."""
    splits = [Split.of_dataset(entry) for entry in _with_ann_file(config.get("train_dataloader"))]
    return dict(
        files=[str(split.ann_file) for split in splits],
        split_by_name=any(split.part == "train" for split in splits),
    )


def fingerprint(dataset: Any) -> str:
    """A hash of a built dataset's pixels and labels, whatever their order, names and folder."""
    return trained_on(dataset)["fingerprint"]


def data_change(before: Record | None, now: Record) -> str:
    """How two records' training sets differ. Empty if they do not, or if that is not known."""
    if not before or before.get("fingerprint") in (None, now["fingerprint"]):
        return ""
    if before.get("pixels") == now["pixels"]:
        return "the labels of the training images changed"
    return f"the training images changed ({before.get('images')} then, {now['images']} now)"


def follow_checkpoint(
    splits: Mapping[str, Split], record: Record | None, resuming: bool = False
) -> dict[str, Split]:
    """`splits`, with the automatic split holding out nothing that a checkpoint trained on.

    Args:
        resuming: Whether the checkpoint's own run goes on, so that the data is its own.
    """
    followed = dict(splits)
    if resuming and record and record.get("split_by_name") and "train" in splits:
        return followed | {p: splits["train"]._replace(part=f"{p}-v1") for p in ("train", "val")}
    for name, split in splits.items():
        if not record or split.part not in ("train", "val"):
            continue
        if record.get("split_by_name") and _is_named_in(split, record):
            followed[name] = split._replace(part=f"{split.part}-v1")
        else:
            seen = _seen(split.whole(), record)
            followed[name] = split._replace(keep_in_train=tuple(seen))
    return followed


def split_to_score(
    layout: Mapping[str, Split], name: str | None, record: Record | None
) -> tuple[str, Split]:
    """The split called `name`, or by default the test split, or else the validation split.

    Labels that are divided automatically are scored whole, as 'all', unless they are the set that
    the checkpoint trained on.
    """
    sources = {split.whole() for split in layout.values()}
    if name is None:
        name = "test" if "test" in layout else "val"
        if layout[name].part and not _is_training_set(layout[name].whole(), record):
            name = "all"
    if name == "all" and len(sources) == 1:
        return name, sources.pop()
    if name not in layout:
        files = listing(sorted({split.ann_file.name for split in sources}))
        raise UserError(
            f"{files}: there is no split {name!r}, only {', '.join(layout)}. Change --split."
        )
    split = follow_checkpoint({name: layout[name]}, record)[name]
    return name, split


def leak_warning(split: Split, record: Record | None) -> str:
    """Say if a checkpoint trained on images of `split`, or if that cannot be ruled out."""
    if not record or not record.get("seen"):
        if record and _is_named_in(split, record):
            if split.part == "val-v1":
                return (
                    "The checkpoint does not record its training images. These are the ones that "
                    f"its run held out, if no image of {split.ann_file} was added or removed since."
                )
            return f"The checkpoint trained on {split.ann_file}, so this score is too high."
        return "The checkpoint does not record its training images, so these may be among them."
    seen = _seen(split, record)
    if not seen:
        return ""
    return (
        f"The checkpoint trained on {len(seen):,} of these {len(split.read().images):,} images "
        f"({listing(seen, 3)}), so its score on them is too high."
    )


def _is_training_set(whole: Split, record: Record | None) -> bool:
    if not record or not record.get("seen"):
        return bool(record and record.get("split_by_name") and _is_named_in(whole, record))
    return len(_seen(whole, record)) >= min(len(whole.read().images), record.get("images", 1)) / 2


def _is_named_in(split: Split, record: Record) -> bool:
    """Whether `split` is the file that a run divided by name, or else trained on whole."""
    if record.get("seen"):
        return _is_training_set(split.whole(), record)
    return os.path.realpath(split.ann_file) in map(os.path.realpath, record.get("files", ()))


def _seen(split: Split, record: Record) -> list[str]:
    """The images of `split` with the pixels of a recorded one, or with its name and its looks."""
    if not record.get("seen"):
        return []
    data = split.read()
    marked = is_marked(str(record["seen"]), data.paths, facts_of(data.paths))
    return [image.file_name for image, seen in zip(data.images, marked, strict=True) if seen]


def _hash(value: object, digits: int) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:digits]


def _rounded(instance: Mapping[str, Any]) -> list[float]:
    return [round(float(value), 2) for value in instance.get("bbox", ())]


def _leaves(dataset: Any) -> Iterator[Any]:
    """The mmengine datasets inside any wrappers."""
    inner = getattr(dataset, "datasets", None) or [getattr(dataset, "dataset", None)]
    if inner[0] is not None:
        for each in inner:
            yield from _leaves(each)
    elif hasattr(dataset, "get_data_info") and hasattr(dataset, "data_prefix"):
        yield dataset


def _with_ann_file(config: Any) -> Iterator[Mapping[str, Any]]:
    if isinstance(config, Mapping) and isinstance(config.get("ann_file"), str):
        yield config
    elif isinstance(config, Mapping | list | tuple):
        for entry in config.values() if isinstance(config, Mapping) else config:
            yield from _with_ann_file(entry)
