"""Train Ultralytics' yolo26n-obb from scratch for a given CPU time, and score it with our scorer.

    YOLO_OFFLINE=true unshare -n PEER_PYTHON benchmarks/yolo_obb.py train ships out --minutes 15
    python benchmarks/yolo_obb.py score ships out

PEER_PYTHON is a separate environment with `ultralytics`. That package sends usage data, so it runs
without a network. The set is DOTA (SPLIT/labelTxt/) or YOLO-OBB (data.yaml and labels/SPLIT/).

Ultralytics' defaults are meant for 100 epochs on a GPU. `settings` changes those that would harm
so short a run. The rest stay, including the optimiser that it chooses itself, which is AdamW.
"""

import argparse
import json
import math
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml
from PIL import Image

SPLITS = ("train", "val", "test")
SIZE = 512
MAX_DETECTIONS = 100  # scored for each image and class, as in COCO


class Sample(NamedTuple):
    """An image and its N objects."""

    path: Path
    size: tuple[int, int]  # width, height
    names: list[str]  # the class of each object
    corners: np.ndarray  # (N, 4, 2), in pixels


def read_split(root: Path, split: str) -> list[Sample]:
    is_dota = (root / split / "labelTxt").is_dir()
    images = root / split / "images" if is_dota else root / "images" / split
    labels = root / split / "labelTxt" if is_dota else root / "labels" / split
    classes = {} if is_dota else yaml.safe_load((root / "data.yaml").read_text())["names"]
    samples = []
    for path in sorted(images.iterdir()):
        with Image.open(path) as image:
            size = image.size
        lines = map(str.split, (labels / f"{path.stem}.txt").read_text().splitlines())
        rows = [row for row in lines if len(row) > 1]  # DOTA's header lines are single words
        names = [row[8] if is_dota else classes[int(row[0])] for row in rows]
        values = np.array([row[:8] if is_dota else row[1:] for row in rows], dtype=float)
        samples.append(
            Sample(path, size, names, values.reshape(-1, 4, 2) * (1 if is_dota else size))
        )
    return samples


def write_copy(splits: dict[str, list[Sample]], classes: list[str], root: Path) -> Path:
    """Write the set as YOLO-OBB. Ultralytics writes caches beside it, and may rewrite images."""
    for split, samples in splits.items():
        for kind in ("images", "labels"):
            (root / kind / split).mkdir(parents=True)
        for sample in samples:
            shutil.copyfile(sample.path, root / "images" / split / sample.path.name)
            lines = [
                " ".join(map(str, [classes.index(name), *corners.ravel().round(6)])) + "\n"
                for name, corners in zip(sample.names, sample.corners / sample.size, strict=True)
            ]
            (root / "labels" / split / f"{sample.path.stem}.txt").write_text("".join(lines))
    description = dict(path=str(root), names=classes, **{s: f"images/{s}" for s in splits})
    (root / "data.yaml").write_text(yaml.safe_dump(description))
    return root / "data.yaml"


def settings(epochs: int) -> dict[str, Any]:
    """The training settings that differ from Ultralytics' defaults."""
    return dict(
        epochs=epochs,
        imgsz=SIZE,
        pretrained=False,
        device="cpu",
        # By default, gradients accumulate over 64 images, which leaves about 7 steps an epoch.
        # This is the batch size of our own configs.
        batch=4,
        nbs=4,
        warmup_epochs=1,  # the default, 3, would be a large part of the run
        close_mosaic=epochs // 5,  # the default, 10, would turn mosaics off for most of the run
        # These leave all of the time for training. The last weights are scored.
        val=False,
        plots=False,
        cache="ram",
    )


def fit(data: Path, samples: list[Sample], epochs: int, folder: Path) -> tuple[Any, float]:
    """Train a model, and give it with the CPU seconds that its epochs took."""
    import torch
    from ultralytics import YOLO

    times = []

    def begin(trainer: Any) -> None:
        torch.set_num_threads(1)
        # It drops a whole image if it takes a box for out of bounds, and only logs that.
        loaded = trainer.train_loader.dataset.labels
        counts = len(loaded), sum(len(image["cls"]) for image in loaded)
        if counts != (len(samples), sum(len(sample.names) for sample in samples)):
            raise SystemExit(f"Ultralytics kept only {counts[0]} images and {counts[1]} objects.")
        times.append(time.process_time())

    model = YOLO("yolo26n-obb.yaml")
    model.add_callback("on_train_start", begin)
    model.add_callback("on_train_epoch_end", lambda _: times.append(time.process_time()))
    model.train(data=str(data), project=str(folder), name="run", exist_ok=True, **settings(epochs))
    return YOLO(folder / "run" / "weights" / "last.pt"), times[-1] - times[0]


def detect(model: Any, sample: Sample) -> dict[str, Any]:
    """Detect with its NMS, which is its default, down to a score of 0.001."""
    found = model.predict(sample.path, imgsz=SIZE, conf=0.001, device="cpu", verbose=False)[0].obb
    columns = dict(corners=found.xyxyxyxy, scores=found.conf, labels=found.cls.int())
    return {key: column.tolist() for key, column in columns.items()}


def train(root: Path, out: Path, minutes: float) -> None:
    """Time one epoch, train for as many as fill `minutes`, and write out/detections.json."""
    splits = {split: read_split(root, split) for split in SPLITS}
    classes = sorted({name for sample in splits["train"] for name in sample.names})
    with tempfile.TemporaryDirectory() as scratch:
        data = write_copy(splits, classes, Path(scratch, "data"))
        _, epoch_seconds = fit(data, splits["train"], 1, Path(scratch))
        epochs = math.ceil(60 * minutes / epoch_seconds)
        model, seconds = fit(data, splits["train"], epochs, out.resolve())
        result: dict[str, Any] = dict(classes=classes, epochs=epochs, cpu_seconds=seconds)
        for split in ("val", "test"):
            result[split] = {sample.path.name: detect(model, sample) for sample in splits[split]}
    (out / "detections.json").write_text(json.dumps(result))


def score(root: Path, out: Path) -> None:
    """Print the AP of out/detections.json against the least rectangles of the labels."""
    from reppoints_plugin.data.annotations import Objects
    from reppoints_plugin.evaluation import coco_ap
    from reppoints_plugin.evaluation.matching import ScoredBoxes, match
    from reppoints_plugin.geometry import areas, enclose

    result = json.loads((out / "detections.json").read_text())
    print(f"{result['epochs']} epochs in {result['cpu_seconds'] / 60:.1f} CPU minutes")
    for split in ("val", "test"):
        samples = read_split(root, split)
        places = np.arange(len(samples))
        boxes = enclose(np.concatenate([sample.corners for sample in samples]), oriented=True)
        objects = Objects(
            images=places.repeat([len(sample.names) for sample in samples]),
            labels=np.array([result["classes"].index(n) for s in samples for n in s.names]),
            boxes=boxes,
            areas=areas(boxes),
            crowd=np.zeros(len(boxes), dtype=bool),
        )
        rows = [result[split][sample.path.name] for sample in samples]
        corners = np.array([box for row in rows for box in row["corners"]]).reshape(-1, 4, 2)
        found = ScoredBoxes(
            images=places.repeat([len(row["scores"]) for row in rows]),
            labels=np.array([label for row in rows for label in row["labels"]], dtype=int),
            boxes=enclose(corners, oriented=True),
            scores=np.array([value for row in rows for value in row["scores"]]),
            points=np.empty((len(corners), 0, 2)),
        )
        matches = match(objects, found, len(result["classes"]), MAX_DETECTIONS)
        ap = 100 * np.nanmean(coco_ap.score(matches, MAX_DETECTIONS).ap["all"], axis=1)
        print(f"{split}: AP {ap.mean():.1f}  AP50 {ap[0]:.1f}  AP75 {ap[5]:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("action", choices=("train", "score"))
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path, help="the folder for the run and its detections")
    parser.add_argument("--minutes", type=float, default=15, help="CPU time for training")
    args = parser.parse_args()
    if args.action == "train":
        train(args.data, args.out, args.minutes)
    else:
        score(args.data, args.out)
