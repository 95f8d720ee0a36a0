"""Detections as a labelled dataset, in the layout that CVAT, Ultralytics or DOTA's tools read.

These tools look for the images next to the labels, so the dataset holds a copy of each image.
"""

import os
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml
from PIL import Image

from .. import geometry
from ..data.paths import PREDICTED
from ..errors import UserError
from ..files import atomic_path, atomic_write, content_hash, encode_json
from .inputs import Inputs
from .pictures import FRAMES, added_suffix, check_targets, frame_path, save_picture, unique_paths
from .results import Detections
from .video import is_video

_SOURCES = ".reppoints-sources"  # hashes that tell which inputs the set's images were made from


class Labelled(NamedTuple):
    """One image of the set, without its pixels."""

    name: str  # its path in the folder of images
    width: int
    height: int
    boxes: np.ndarray  # (N, 4) or (N, 8), in pixels of the upright image
    labels: np.ndarray  # (N,)
    scores: np.ndarray  # (N,)


class LabelSet:
    """Call `start`, then `save` each image from any thread, and then call `finish`."""

    image_folder: str
    label_folder: str | None = None  # in a format that has a text file for each image
    index_files: tuple[str, ...] = ()  # those that list the whole set

    def __init__(self, inputs: Inputs, out: Path) -> None:
        """Plan every file's name, and raise an error if anything in `out` would be lost."""
        if inputs.stream:
            raise UserError(f"{inputs.stream}: --format needs files. Record a video file first.")
        self.out, self.images = out, out / self.image_folder
        wanted = {}
        for source, kind in inputs.files.items():
            parts = os.path.relpath(source, inputs.root).split(os.sep)
            parts[-1] += added_suffix(source, "image" if kind == "image" else "pages")
            wanted[source] = self.images.joinpath(*map(_plain, parts))
        # The tools identify an image by its path without the suffix.
        self.copies = unique_paths(wanted, by_stem=True)
        self._hashes: dict[Path, bytes] = {}  # of each input's content, and its name in the set
        for source, copy in self.copies.items():
            name = copy.relative_to(self.images).as_posix()
            if inputs.every > 1 and copy.suffix == FRAMES:  # Other frames make another batch.
                name += f"/{inputs.every}"
            with suppress(OSError):  # An input that cannot be read is reported later.
                self._hashes[copy] = content_hash(name, source)
        self._saved: dict[Path, dict[int, Labelled]] = {source: {} for source in self.copies}
        self._refuse_another_batch()
        targets = [*self.copies.values(), *(out / name for name in self.index_files)]
        targets += map(self._label_path, self.copies.values() if self.label_folder else [])
        check_targets(targets, inputs.files, PREDICTED)

    @property
    def index(self) -> str:
        """The file or folder that the user opens in a labelling tool."""
        return self.index_files[0] if self.index_files else str(self.label_folder)

    def start(self) -> None:
        with atomic_write(self.images / _SOURCES) as file:
            file.write(b"\n".join(self._hashes.values()))

    def save(self, source: Path, frame: int | None, found: Detections) -> None:
        """Put an image, or one frame of `source`, in the set."""
        copy = frame_path(self.copies[source], frame, ".jpg" if is_video(source) else ".png")
        if frame is None and copy.suffix == source.suffix:
            with atomic_path(copy, PREDICTED) as draft:
                shutil.copyfile(source, draft)
        else:
            save_picture(Image.fromarray(found.image), copy, PREDICTED)
        height, width = found.image.shape[:2]
        name = copy.relative_to(self.images).as_posix()
        boxes = found.boxes if found.corners is None else found.corners.reshape(-1, 8)
        image = Labelled(name, width, height, boxes, found.labels, found.scores)
        if self.label_folder:
            with atomic_write(self._label_path(copy), PREDICTED) as file:
                file.writelines(f"{line}\n".encode() for line in self.lines(image, found.classes))
        self._saved[source][frame or 0] = image

    def finish(self, classes: Sequence[str]) -> None:
        """List the images that were saved, in the order of the inputs."""
        if images := [frames[n] for frames in self._saved.values() for n in sorted(frames)]:
            self.write_index(images, classes)

    def lines(self, image: Labelled, classes: Sequence[str]) -> Iterable[str]:
        """The content of an image's label file."""
        raise NotImplementedError

    def write_index(self, images: Sequence[Labelled], classes: Sequence[str]) -> None:
        """Write `index_files`."""

    def _label_path(self, copy: Path) -> Path:
        path = self.out / str(self.label_folder) / copy.relative_to(self.images)
        return path if path.suffix == FRAMES else path.with_suffix(".txt")

    def _refuse_another_batch(self) -> None:
        """The index lists only this run's images, so they must include all earlier ones."""
        record = self.images / _SOURCES
        earlier = set(record.read_bytes().split()) if record.is_file() else set()
        for file in filter(Path.is_file, sorted(self.images.rglob("[!.]*"))):
            # A video's hash belongs to the folder of its frames.
            if self._hashes.get(file, self._hashes.get(file.parent)) not in earlier:
                raise UserError(
                    f"{file}: this image is from an earlier prediction. Writing here would replace "
                    "it or remove its labels. Give a new --out folder, and train on both with "
                    f"--data {self.out} --data NEW_FOLDER."
                )


class CocoLabels(LabelSet):
    image_folder = "images/default"
    index_files = ("annotations/instances_default.json",)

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
        with atomic_write(self.out / self.index, PREDICTED) as file:
            # One box at a time: as dictionaries, those of a large set would take gigabytes.
            file.write(encode_json(head).removesuffix(b"}") + b', "annotations": [')
            number = 0
            for image_id, image in enumerate(images, start=1):
                for fields in _coco_annotations(image):
                    number += 1
                    annotation = dict(id=number, image_id=image_id) | fields
                    file.write((b"\n" if number == 1 else b",\n") + encode_json(annotation))
            file.write(b"\n]}\n")


class YoloLabels(LabelSet):
    image_folder, label_folder = "images/train", "labels/train"
    index_files = ("data.yaml", "train.txt")

    def lines(self, image: Labelled, classes: Sequence[str]) -> Iterable[str]:
        size = np.array([image.width, image.height])
        boxes = image.boxes.astype(float)
        if geometry.is_oriented(boxes):
            rows = _within_yolo_limits(boxes, size) / np.tile(size, 4)
        else:
            centres = geometry.to_corners(boxes).mean(axis=1)
            rows = np.hstack([centres / size, geometry.sides(boxes) / size])
        for label, row in zip(image.labels, rows.tolist(), strict=True):
            yield " ".join([str(label), *(f"{value:.7f}" for value in row)])

    def write_index(self, images: Sequence[Labelled], classes: Sequence[str]) -> None:
        with atomic_write(self.out / "train.txt", PREDICTED) as file:
            file.writelines(f"./{self.image_folder}/{image.name}\n".encode() for image in images)
        # Ultralytics requires `val`. With the training images there, its scores would mean nothing.
        settings = dict(train="train.txt", val=[], names=dict(enumerate(classes)))
        with atomic_write(self.out / self.index, PREDICTED) as file:
            file.write(b"# To train with Ultralytics, give `val` images of its own.\n")
            yaml.safe_dump(settings, file, encoding="utf-8", allow_unicode=True, sort_keys=False)


class DotaLabels(LabelSet):
    image_folder, label_folder = "train/images", "train/labelTxt"

    def lines(self, image: Labelled, classes: Sequence[str]) -> Iterable[str]:
        for label, corners in zip(image.labels, geometry.to_corners(image.boxes), strict=True):
            # Spaces separate the values of a line, so DOTA's own names have hyphens.
            name = "-".join(classes[label].split())
            yield " ".join([*(f"{value:.2f}" for value in corners.flat), name, "0"])


LABEL_SETS: dict[str, type[LabelSet]] = {"coco": CocoLabels, "yolo": YoloLabels, "dota": DotaLabels}


def _coco_annotations(image: Labelled) -> Iterable[dict[str, Any]]:
    """COCO has no rotated box, so it becomes a polygon, with an upright `bbox` around it."""
    boxes = image.boxes.astype(float)
    hulls = geometry.clip(geometry.hulls(boxes), np.array([0, 0, image.width, image.height]))
    hulls[:, 2:] -= hulls[:, :2]
    columns = [column.round(2).tolist() for column in (boxes, hulls, geometry.areas(boxes))]
    for box, hull, area, label, score in zip(*columns, image.labels, image.scores, strict=True):
        yield dict(
            category_id=int(label) + 1,
            bbox=hull,
            area=area,
            segmentation=[box] if geometry.is_oriented(boxes) else [],
            iscrowd=0,
            score=round(float(score), 4),
        )


def _within_yolo_limits(boxes: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Change the few rectangles (N, 8) for which Ultralytics would drop the whole image.

    It accepts corners outside the image, but not a centre outside or a box larger than the image.
    """

    def fitted(boxes: np.ndarray) -> np.ndarray:
        corners = geometry.to_corners(boxes)
        centres = corners.mean(axis=1, keepdims=True)
        excess = (np.ptp(corners, axis=1, keepdims=True) / size).max(axis=2, keepdims=True)
        return (centres.clip(0, size) + (corners - centres) / excess.clip(min=1)).reshape(-1, 8)

    # Cutting off what lies outside the image is often enough, and loses nothing of the object.
    fits = np.isclose(fitted(boxes), boxes).all(axis=1, keepdims=True)
    return np.where(fits, boxes, fitted(geometry.clip(boxes, np.array([0, 0, *size]))))


def _plain(name: str) -> str:
    """One part of a path, changed so that it fits on one line and the tools find its labels."""
    # Ultralytics looks for labels by replacing the last "images" in a path, and CVAT the first.
    if name == "images":
        return "_images"
    return "".join(char if char.isprintable() and char != "\\" else "_" for char in name)
