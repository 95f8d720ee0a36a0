"""The cost of scoring and of the report, on generated labels and detections.

python benchmarks/scoring.py            # about two minutes, most of them pycocotools'
python benchmarks/scoring.py --scale 0.1

It measures from a model's tensors to the figures, with the labels already read. Memory is the peak
that the call adds. Our figures are medians, and pycocotools runs once. The report decodes one image
for each of its pictures: 640x480 here, so large photos take longer.
"""

import argparse
import contextlib
import io
import json
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from measure import machine, seconds_and_peak
from mmengine.logging import MMLogger
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from reppoints_plugin import geometry
from reppoints_plugin.evaluation import coco_ap
from reppoints_plugin.evaluation.metric import CocoMetric

CPU = torch.device("cpu")
WIDTH, HEIGHT = 640, 480


class GeneratedSet:
    """Labels on disk, and a detector's outputs: noisy copies of the objects, and strays."""

    def __init__(
        self, folder: Path, images: int, classes: int, objects: int, detections: int
    ) -> None:
        rng = np.random.default_rng(0)
        self.ann_file = folder / f"{images}-{classes}.json"
        self.classes = [f"class {label}" for label in range(classes)]
        image_ids = np.sort(np.arange(objects) % images)
        boxes = _random_boxes(rng, objects)
        # As in photos, an image holds a few classes, and objects of one class often share it.
        labels = rng.integers(classes, size=(images, 3))[image_ids, rng.integers(3, size=objects)]
        crowd = rng.random(objects) < 0.01
        self._write_labels(images, image_ids, labels, boxes, crowd)
        # Every image is this noise, which is slower to decode and larger as JPEG than a photo.
        picture = folder / "picture.jpg"
        Image.fromarray(rng.integers(256, size=(HEIGHT, WIDTH, 3), dtype=np.uint8)).save(picture)

        self.samples: list[dict[str, Any]] = []
        for image_id in range(images):
            sources = rng.choice(np.flatnonzero(image_ids == image_id), detections)
            noise = rng.uniform(0.02, 0.5, detections)
            sides = np.tile(boxes[sources, 2:] - boxes[sources, :2], 2)
            guesses = boxes[sources] + rng.uniform(-1, 1, (detections, 4)) * noise[:, None] * sides
            stray, mistaken = rng.random((2, detections)) < 0.3
            guesses[stray] = _random_boxes(rng, stray.sum())
            named = np.where(mistaken, rng.integers(classes, size=detections), labels[sources])
            quality = np.where(stray | mistaken, 0.5, 1) * (1 - noise) ** 4
            found = dict(
                bboxes=torch.tensor(guesses).float(),
                labels=torch.tensor(named),
                scores=torch.tensor(quality * rng.uniform(0.3, 1, detections)).float(),
                points=torch.tensor(guesses[:, None, :2]).float().repeat(1, 9, 1),
            )
            self.samples.append(dict(img_id=image_id, img_path=picture, pred_instances=found))

    def _write_labels(self, images: int, *columns: np.ndarray) -> None:
        annotations: list[dict[str, Any]] = []
        for image_id, label, box, crowd in zip(*(c.tolist() for c in columns), strict=True):
            width, height = box[2] - box[0], box[3] - box[1]
            annotations.append(
                dict(id=len(annotations) + 1, image_id=image_id, category_id=label)
                | dict(bbox=[*box[:2], width, height], area=width * height, iscrowd=int(crowd))
            )
        coco = dict(
            images=[
                dict(id=i, file_name=f"{i}.jpg", width=WIDTH, height=HEIGHT) for i in range(images)
            ],
            categories=[dict(id=label, name=name) for label, name in enumerate(self.classes)],
            annotations=annotations,
        )
        self.ann_file.write_text(json.dumps(coco))

    def scorer(self, oriented: bool = False, **options: Any) -> Callable[[], dict[str, float]]:
        """From the model's tensors to the figures. The labels have been read."""
        names = [figure.name for figure in coco_ap.statistics(100)]
        metric = CocoMetric(self.ann_file, metric_items=names, **options)
        metric.dataset_meta = dict(classes=self.classes)
        samples = self.samples
        if oriented:
            objects = metric.labels.objects
            objects = objects._replace(boxes=_rotated(objects.boxes).reshape(-1, 8))
            metric.labels, samples = replace(metric.labels, objects=objects), []
            for sample in self.samples:
                found = sample["pred_instances"]
                corners = torch.tensor(_rotated(found["bboxes"].numpy())).float()
                samples.append(sample | dict(pred_instances=found | dict(corners=corners)))

        def run() -> dict[str, float]:
            metric.process(None, samples)
            return metric.evaluate(len(self.samples))

        return run


def _random_boxes(rng: np.random.Generator, count: int) -> np.ndarray:
    """Boxes inside the image, about a third each small, medium and large."""
    sides = np.exp(rng.uniform(np.log(10), np.log(300), (count, 1))) * rng.uniform(
        0.7, 1.4, (count, 2)
    )
    starts = rng.random((count, 2)) * ((WIDTH, HEIGHT) - sides)
    return np.hstack([starts, starts + sides])


def _rotated(boxes: np.ndarray) -> np.ndarray:
    """Corners (N, 4, 2). The angle follows a box's place, so a noisy copy is turned much alike."""
    corners = geometry.to_corners(boxes) @ [1, 1j]
    centres = corners.mean(axis=1, keepdims=True)
    turned = centres + (corners - centres) * np.exp(1j * centres.real / 200)
    return np.stack([turned.real, turned.imag], axis=-1)


def medians(works: Sequence[Callable[[], object]], repeats: int) -> list[tuple[float, float]]:
    """The seconds and MiB of each piece of work. They take turns, so that drift hits all alike."""
    rounds = [[seconds_and_peak(work, CPU) for work in works] for _ in range(repeats)]
    return [
        (statistics.median(s for s, _ in runs), statistics.median(peak for _, peak in runs))
        for runs in zip(*rounds, strict=True)
    ]


def show(name: str, seconds: float, peak: float) -> None:
    print(f"  {name:<16}{seconds:8.3f} s{peak:8.1f} MiB")


def classes_cost(folder: Path, images: int) -> None:
    boxes = 10 * images
    print(f"{images:,} images, {boxes:,} objects and as many detections")
    scorers = [GeneratedSet(folder, images, count, boxes, 10).scorer() for count in (120, 1203)]
    few, many = medians(scorers, repeats=9)
    show("120 classes", *few)
    show("1,203 classes", *many)
    print(f"  {many[0] / few[0]:.2f} times the time, and {many[1] / few[1]:.2f} times the memory")


def coco_size(folder: Path, images: int) -> None:
    objects = round(7.36 * images)  # as in COCO's val2017
    print(f"{images:,} images, 80 classes, {objects:,} objects, 100 detections in each image")
    data = GeneratedSet(folder, images, 80, objects, 100)
    report, results = folder / "report.html", folder / "predictions.json"
    plain, reported = medians([data.scorer(), data.scorer(report_file=report)], repeats=5)
    figures = list(data.scorer(predictions_file=results)().values())[:12]

    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(str(data.ann_file))
        oracle = COCOeval(truth, truth.loadRes(str(results)), "bbox")
        steps = oracle.evaluate, oracle.accumulate, oracle.summarize
        theirs = seconds_and_peak(lambda: [step() for step in steps], CPU)
    show("pycocotools", *theirs)
    show("CocoMetric", *plain)
    show("with the report", *reported)
    gap, megabytes = abs(oracle.stats - figures).max(), report.stat().st_size / 1e6
    print(f"  {theirs[0] / plain[0]:.0f} times as fast; the twelve figures differ by {gap:.1e}")
    print(f"  the report adds {reported[0] - plain[0]:.3f} s, and is {megabytes:.1f} MB")


def oriented_cost(folder: Path, images: int) -> None:
    print(f"{images:,} images with oriented boxes, 100 detections in each image")
    # With one class, the most pairs are measured.
    for classes in (80, 1):
        data = GeneratedSet(folder, images, classes, round(7.36 * images), 100)
        for name, report in (("scores", None), ("with the report", folder / "oriented.html")):
            scorer, started = data.scorer(oriented=True, report_file=report), time.process_time()
            ap50 = scorer()["coco/bbox_mAP_50"]
            seconds = time.process_time() - started
            print(f"  {classes:>2} classes, {name:<16}{seconds:6.2f} s of CPU, AP50 {ap50:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--scale", type=float, default=1, help="multiplies the numbers of images")
    scale = parser.parse_args().scale
    MMLogger.get_instance("scoring", log_level="WARNING")
    print(machine(CPU))
    with tempfile.TemporaryDirectory() as folder:
        classes_cost(Path(folder), round(2000 * scale))
        coco_size(Path(folder), round(5000 * scale))
        oriented_cost(Path(folder), round(5000 * scale))


if __name__ == "__main__":
    main()
