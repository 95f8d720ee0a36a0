"""Train and score with tiles, on generated 4000x3000 images with 30-pixel objects.

It gives the AP with and without tiles, how many objects on seams are found twice, and the memory
that detection takes as the tiles get more.
"""

import argparse
import json
import time
from functools import partial
from pathlib import Path

import numpy as np
from measure import machine, seconds_and_peak
from PIL import Image, ImageDraw

import reppoints_plugin as rp
from reppoints_plugin.data.tiles import tile_windows

WIDTH, HEIGHT, SIDE = 4000, 3000, 30
CLASSES = ("disc", "square", "triangle")
SPLITS = dict(train=4, val=1, test=2)  # images
OBJECTS = 200  # in each image


def paint(rng: np.random.Generator) -> tuple[Image.Image, list[tuple[int, int, int]]]:
    """An image, and the (label, x, y) of its objects. Their colour says nothing of their class."""
    ground = Image.fromarray(rng.integers(130, 256, (60, 80, 3), dtype=np.uint8))
    image = ground.resize((WIDTH, HEIGHT), Image.Resampling.BILINEAR)
    pen = ImageDraw.Draw(image)
    objects: list[tuple[int, int, int]] = []
    while len(objects) < OBJECTS:
        label, x, y = rng.integers([len(CLASSES), WIDTH - SIDE, HEIGHT - SIDE]).tolist()
        if any(max(abs(x - a), abs(y - b)) <= SIDE for _, a, b in objects):
            continue
        colour, right, bottom = tuple(rng.integers(0, 130, 3).tolist()), x + SIDE - 1, y + SIDE - 1
        if label == 2:
            pen.polygon([(x, bottom), (right, bottom), (x + SIDE // 2, y)], colour)
        else:
            (pen.ellipse, pen.rectangle)[label]((x, y, right, bottom), colour)
        objects.append((label, x, y))
    return image, objects


def write_data(root: Path) -> None:
    """Write `images/` and `annotations/{train,val,test}.json`."""
    rng = np.random.default_rng(0)
    for folder in ("images", "annotations"):
        (root / folder).mkdir(parents=True)
    for split, count in SPLITS.items():
        images: list[dict] = []
        boxes: list[dict] = []
        for number in range(count):
            image, objects = paint(rng)
            image.save(root / "images" / (name := f"{split}_{number}.jpg"), quality=90)
            images.append(dict(id=number, file_name=name, width=WIDTH, height=HEIGHT))
            for label, x, y in objects:
                box = dict(category_id=label, bbox=[x, y, SIDE, SIDE], area=SIDE**2)
                boxes.append(dict(id=len(boxes) + 1, image_id=number, **box))
        categories = [dict(id=label, name=name) for label, name in enumerate(CLASSES)]
        content = dict(images=images, annotations=boxes, categories=categories)
        (root / "annotations" / f"{split}.json").write_text(json.dumps(content))


def detections_on_seams(detector: "rp.Detector", root: Path, score_thr: float) -> np.ndarray:
    """For each test object that several tiles see, the detections whose centre lies on it.

    Those of any class count, and so does a piece of the object, whatever its IoU.
    """
    truth = json.loads((root / "annotations" / "test.json").read_text())
    windows, counts = tile_windows(WIDTH, HEIGHT, detector.tile or WIDTH), []
    for image in truth["images"]:
        boxes = detector(root / "images" / image["file_name"], score_thr).boxes
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2
        for box in (a["bbox"] for a in truth["annotations"] if a["image_id"] == image["id"]):
            low, high = np.array(box[:2]), np.array(box[:2]) + SIDE
            if ((windows[:, :2] < high) & (windows[:, 2:] > low)).all(axis=1).sum() > 1:
                counts.append(((centres >= low) & (centres <= high)).all(axis=1).sum())
    return np.array(counts)


def main() -> None:
    """Print the figures."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new one, for the data and the run")
    parser.add_argument("--tile", type=int, default=256)
    parser.add_argument("--epochs", type=int, default=3)
    args = parser.parse_args()
    data, started = args.folder / "data", time.process_time()
    write_data(data)
    options = dict(epochs=args.epochs, size=args.tile, tile=args.tile, work_dir=args.folder / "run")
    run = rp.train("reppoints-demo_shapes", data=data, **options)
    best = run.best or run.last
    print(f"Training took {time.process_time() - started:.0f} s of CPU time.")
    for name, tile in (("tiles", args.tile), ("whole", 0)):
        scores = rp.evaluate(best, data=data, tile=tile, work_dir=args.folder / name).metrics
        print(f"{name}: AP {scores['coco/bbox_mAP']:.3f}, AP50 {scores['coco/bbox_mAP_50']:.3f}")

    detector = rp.Detector.load(best)
    print(machine(detector.device))
    for score_thr in (detector.score_thr, 0.3):
        counts = detections_on_seams(detector, data, score_thr)
        print(
            f"Above a score of {score_thr:.2f}, of {len(counts)} objects on seams, "
            f"{(counts > 1).sum()} are found twice and {(counts == 0).sum()} not at all."
        )
    image = np.asarray(Image.open(data / "images" / "test_0.jpg"))
    for part in (image[: HEIGHT // 4, : WIDTH // 4], image, np.tile(image, (2, 2, 1))):
        tiles = len(tile_windows(part.shape[1], part.shape[0], args.tile))
        work = partial(next, detector.run([(None, detector.prepare(part))]))
        _, peak = seconds_and_peak(work, detector.device)
        print(f"{tiles} tiles: {peak:.0f} MiB beyond the model and the image.")


if __name__ == "__main__":
    main()
