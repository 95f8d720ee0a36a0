"""Detections as a labelled data set, laid out as CVAT and Ultralytics import one.

Both look for the images beside the labels, so the set holds a copy of each.
"""

import hashlib
import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import yaml
from PIL import Image

from ..errors import UserError
from ..files import atomic_path, atomic_write, encode_json
from .inputs import LABELS_OWNER, Inputs
from .pictures import FRAMES, added_suffix, check_targets, frame_path, save_picture, unique_paths
from .results import Detections
from .video import is_video

_SOURCES = ".reppoints-sources"  # hashes that tell which inputs the set's images were made from


class Labelled(NamedTuple):
    """One image of the set, without its pixels."""

    name: str  # its path in the folder of images
    width: int
    height: int
    boxes: np.ndarray  # (N, 4): x1, y1, x2, y2, in the upright image
    labels: np.ndarray  # (N,)
    scores: np.ndarray  # (N,)


class LabelSet(ABC):
    """Call `start`, then `save` each image from any thread, and then call `finish`."""

    subset: str
    index: str  # the file that a tool is pointed at

    def __init__(self, inputs: Inputs, out: Path) -> None:
        """Name every file, and refuse to go on if anything in `out` would be lost."""
        self.out = out
        self.images = out / "images" / self.subset
        wishes = {}
        for source, kind in inputs.files.items():
            parts = os.path.relpath(source, inputs.root).split(os.sep)
            parts[-1] += added_suffix(source, "image" if kind == "image" else "pages")
            wishes[source] = self.images.joinpath(*map(_plain, parts))
        # Both tools know an image by its path without the suffix.
        self.copies = unique_paths(wishes, by_stem=True)
        self._hashes = {copy: self._hash(source) for source, copy in self.copies.items()}
        self._saved: dict[Path, dict[int, Labelled]] = {source: {} for source in self.copies}
        self._refuse_another_batch()
        check_targets([*self.copies.values(), *self.label_files()], inputs.files, LABELS_OWNER)

    def start(self) -> None:
        with atomic_write(self.images / _SOURCES) as file:
            file.write(b"\n".join(self._hashes.values()))

    def save(self, source: Path, frame: int | None, found: Detections) -> None:
        """Put an image, or one frame of `source`, in the set."""
        copy = frame_path(self.copies[source], frame, ".jpg" if is_video(source) else ".png")
        if frame is None and copy.suffix == source.suffix:
            with atomic_path(copy, LABELS_OWNER) as draft:
                shutil.copyfile(source, draft)
        else:
            save_picture(Image.fromarray(found.image), copy, LABELS_OWNER)
        height, width = found.image.shape[:2]
        name = copy.relative_to(self.images).as_posix()
        image = Labelled(name, width, height, found.boxes, found.labels, found.scores)
        self.write_labels(image, found.classes)
        self._saved[source][frame or 0] = image

    def finish(self, classes: Sequence[str]) -> None:
        """List the images that were saved, in the order of the inputs."""
        if images := [frames[n] for frames in self._saved.values() for n in sorted(frames)]:
            self.write_index(images, classes)

    @abstractmethod
    def label_files(self) -> list[Path]:
        """All that is written, but for the images."""

    def write_labels(self, image: Labelled, classes: Sequence[str]) -> None:  # noqa: B027, optional
        """Write the label file of one image, in a format that has one."""

    @abstractmethod
    def write_index(self, images: Sequence[Labelled], classes: Sequence[str]) -> None: ...

    def _hash(self, source: Path) -> bytes:
        """A hash of an input's content, and of its name in the set."""
        digest = hashlib.sha256(os.fsencode(self.copies[source].relative_to(self.images)))
        # An input that cannot be read is reported when its turn comes.
        with suppress(OSError), source.open("rb") as file:
            while block := file.read(2**20):
                digest.update(block)
        return digest.hexdigest().encode()

    def _refuse_another_batch(self) -> None:
        """The index lists one run's images, so this run must write again all that the set has."""
        record = self.images / _SOURCES
        earlier = set(record.read_bytes().split()) if record.is_file() else set()
        for file in filter(Path.is_file, sorted(self.images.rglob("[!.]*"))):
            # The frames of a video lie in a folder that stands for it.
            if self._hashes.get(file, self._hashes.get(file.parent)) not in earlier:
                raise UserError(
                    f"{file}: this image of an earlier batch would be replaced, or dropped from "
                    "the labels. Write this batch to a new folder, and train on both with "
                    f"--data {self.out} --data NEW_FOLDER."
                )


class CocoLabels(LabelSet):
    subset = "default"
    index = "annotations/instances_default.json"

    def label_files(self) -> list[Path]:
        return [self.out / self.index]

    def write_index(self, images: Sequence[Labelled], classes: Sequence[str]) -> None:
        head = dict(
            info=dict(description="Predicted by reppoints"),
            licenses=[],
            categories=[dict(id=i, name=name) for i, name in enumerate(classes, start=1)],
            images=[
                dict(id=i, file_name=image.name, width=image.width, height=image.height)
                for i, image in enumerate(images, start=1)
            ],
        )
        with atomic_write(self.out / self.index, LABELS_OWNER) as file:
            # One box at a time: as dictionaries, those of a large set would take gigabytes.
            file.write(encode_json(head).removesuffix(b"}") + b', "annotations": [')
            number = 0
            for image_id, image in enumerate(images, start=1):
                for box, label, score in zip(image.boxes, image.labels, image.scores, strict=True):
                    x1, y1, x2, y2 = box.tolist()
                    number += 1
                    annotation = dict(
                        id=number,
                        image_id=image_id,
                        category_id=int(label) + 1,
                        bbox=[round(value, 2) for value in (x1, y1, x2 - x1, y2 - y1)],
                        area=round((x2 - x1) * (y2 - y1), 2),
                        segmentation=[],
                        iscrowd=0,
                        score=round(float(score), 4),
                    )
                    file.write((b"\n" if number == 1 else b",\n") + encode_json(annotation))
            file.write(b"\n]}\n")


class YoloLabels(LabelSet):
    subset = "train"
    index = "data.yaml"

    def label_files(self) -> list[Path]:
        labels = []
        for copy in self.copies.values():
            path = self.out / "labels" / self.subset / copy.relative_to(self.images)
            labels.append(path if path.suffix == FRAMES else path.with_suffix(".txt"))
        return [self.out / self.index, self.out / "train.txt", *labels]

    def write_labels(self, image: Labelled, classes: Sequence[str]) -> None:
        corners = image.boxes.astype(float).reshape(-1, 2, 2) / (image.width, image.height)
        rows = np.hstack([corners.mean(axis=1), corners[:, 1] - corners[:, 0]])
        path = (self.out / "labels" / self.subset / image.name).with_suffix(".txt")
        with atomic_write(path, LABELS_OWNER) as file:
            for label, (x, y, width, height) in zip(image.labels, rows.tolist(), strict=True):
                file.write(f"{label} {x:.7f} {y:.7f} {width:.7f} {height:.7f}\n".encode())

    def write_index(self, images: Sequence[Labelled], classes: Sequence[str]) -> None:
        with atomic_write(self.out / "train.txt", LABELS_OWNER) as file:
            file.writelines(f"./images/{self.subset}/{image.name}\n".encode() for image in images)
        # Ultralytics requires `val`. With the training images there, its scores would mean nothing.
        settings = dict(train="train.txt", val=[], names=dict(enumerate(classes)))
        with atomic_write(self.out / self.index, LABELS_OWNER) as file:
            file.write(b"# To train with Ultralytics, give `val` images of its own.\n")
            yaml.safe_dump(settings, file, encoding="utf-8", allow_unicode=True, sort_keys=False)


LABEL_SETS: dict[str, type[LabelSet]] = {"coco": CocoLabels, "yolo": YoloLabels}


def _plain(name: str) -> str:
    """One part of a path, as a list of files can hold it and the tools will follow it."""
    # Ultralytics looks for labels by replacing the last "images" in a path, and CVAT the first.
    if name == "images":
        return "_images"
    return "".join(char if char.isprintable() and char != "\\" else "_" for char in name)
