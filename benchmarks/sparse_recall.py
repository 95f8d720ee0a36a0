"""Recall of the sparse head beside the dense one, on generated images with 300 objects each."""

import argparse
import warnings
from pathlib import Path

import numpy as np
from crowds import recall
from PIL import Image, ImageDraw

from reppoints_plugin import Detector, train
from reppoints_plugin.config.loading import load_config
from reppoints_plugin.data.layout import read_layout

WIDTH, HEIGHT, OBJECTS = 512, 384, 300
SPLITS = dict(train=48, val=4, test=20)  # images


def write_scene(rng: np.random.Generator, image_file: Path, label_file: Path) -> None:
    """Draw ellipses and rectangles of 10 to 26 pixels, from faint to clear, with YOLO labels."""
    patches = Image.fromarray(rng.integers(150, 230, (24, 32, 3), dtype=np.uint8))
    image = patches.resize((WIDTH, HEIGHT), Image.Resampling.BILINEAR)
    pen, boxes, lines = ImageDraw.Draw(image), np.empty((0, 4), int), []
    while len(boxes) < OBJECTS:
        size = rng.integers(10, 27, 2)
        low = rng.integers((WIDTH, HEIGHT) - size)
        if ((low < boxes[:, 2:]) & (low + size > boxes[:, :2])).all(axis=1).any():
            continue
        boxes, label = np.vstack([boxes, [*low, *low + size]]), rng.integers(2)
        colour = rng.integers(0, 120) + rng.integers(0, 50, 3)
        (pen.ellipse, pen.rectangle)[label]([*low, *low + size - 1], tuple(colour))
        values = np.array([low + size / 2, size]) / (WIDTH, HEIGHT)
        lines.append(" ".join(map(str, [label, *values.ravel()])))
    for file in (image_file, label_file):
        file.parent.mkdir(parents=True, exist_ok=True)
    image.save(image_file)
    label_file.write_text("\n".join(lines))


def main() -> None:
    """Train the demo's model with each head, and print their recall on the test images."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("work_dirs/sparse_recall"))
    out = parser.parse_args().out
    data, rng = out / "data", np.random.default_rng(0)
    for split, count in SPLITS.items():
        for name in (f"{split}/{split}{number}" for number in range(count)):
            write_scene(rng, data / f"images/{name}.png", data / f"labels/{name}.txt")
    (data / "classes.txt").write_text("ellipse\nrectangle\n")

    for name in ("dense", "sparse"):
        options = {"model.bbox_head.sparse": name == "sparse", "train_cfg.val_interval": 12}
        config = load_config("reppoints-demo_shapes", options)
        run = train(config, data, work_dir=out / name, size=WIDTH, amp=True, resume=True)
        detector = Detector.load(run.last, score_thr=0.05)
        share = recall(detector, read_layout(data).splits["test"])
        print(f"{name}: recall {share:.3f}, with the run's cap of {detector.max_det} detections")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main()
