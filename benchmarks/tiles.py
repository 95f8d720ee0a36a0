"""Train and score with tiles, on generated 4000x3000 images with 30-pixel objects.

It gives the AP with and without tiles, how many objects on seams are found twice, and the memory
that detection takes as the tiles get more. With --oriented, the objects are long and rotated, and
lie side by side in rows, as ships do in a harbour.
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
from reppoints_plugin import geometry
from reppoints_plugin.data.tiles import tile_windows

WIDTH, HEIGHT, SIDE = 4000, 3000, 30
CLASSES = ("disc", "square", "triangle")
SPLITS = dict(train=4, val=1, test=2)  # images
OBJECTS = 200  # in each image
SHIP = np.array([[0, 0], [0.8, 0], [1, 0.5], [0.8, 1], [0, 1]])  # its outline within its box
ROWS, GAP = 50, 3  # rows of ships in each image, and the pixels between two ships


def ground(rng: np.random.Generator) -> Image.Image:
    patches = Image.fromarray(rng.integers(130, 256, (60, 80, 3), dtype=np.uint8))
    return patches.resize((WIDTH, HEIGHT), Image.Resampling.BILINEAR)


def paint(rng: np.random.Generator) -> tuple[Image.Image, list[tuple[int, int, int]]]:
    """An image, and the (label, x, y) of its objects. Their colour says nothing of their class."""
    image = ground(rng)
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


def paint_ships(rng: np.random.Generator) -> tuple[Image.Image, np.ndarray]:
    """An image, and the boxes (N, 8) of its ships, which are 50 to 150 pixels by 12 to 22."""
    image = ground(rng)
    pen = ImageDraw.Draw(image)
    ships: list[np.ndarray] = []
    taken = np.empty((0, 8))
    while len(taken) < ROWS:
        lengths, widths = rng.uniform([50, 12], [150, 22], (rng.integers(3, 10), 2)).T
        ends = (widths + GAP).cumsum()
        row = np.stack([np.zeros_like(ends), ends - widths, lengths, ends], axis=1)
        # The last box is the row's own, which keeps other rows away.
        row = np.vstack([row, [-GAP, 0, lengths.max() + GAP, ends[-1] + GAP]])
        turned = geometry.to_corners(row) @ [1, 1j] * np.exp(2j * np.pi * rng.random())
        corners = np.stack([turned.real, turned.imag], axis=-1) + rng.random(2) * (WIDTH, HEIGHT)
        *boxes, area = corners.reshape(-1, 8)
        outside = geometry.share_inside(area, np.array([0, 0, WIDTH, HEIGHT])) < 0.9999
        if outside or (geometry.intersections(taken, area) > 1).any():
            continue
        taken = np.vstack([taken, area])
        ships += boxes
        for box in boxes:
            colour = tuple(rng.integers(0, 130, 3).tolist())
            pen.polygon(geometry.from_box_frame(SHIP, box).ravel().tolist(), colour)
    return image, np.array(ships)


def write_ships(root: Path) -> dict[Path, np.ndarray]:
    """Write a set in DOTA's layout, and give the boxes (N, 8) of each test image."""
    rng, truth = np.random.default_rng(0), {}
    for split, count in SPLITS.items():
        for folder in ("images", "labelTxt"):
            (root / split / folder).mkdir(parents=True)
        for name in (f"{split}_{number}" for number in range(count)):
            image, ships = paint_ships(rng)
            image.save(path := root / split / "images" / f"{name}.jpg", quality=90)
            lines = [f"{' '.join(map(str, box.round(2)))} ship 0\n" for box in ships]
            (root / split / "labelTxt" / f"{name}.txt").write_text("".join(lines))
            if split == "test":
                truth[path] = ships
    return truth


def write_data(root: Path) -> dict[Path, np.ndarray]:
    """Write a set in COCO's layout, and give the boxes (N, 4) of each test image."""
    rng, truth = np.random.default_rng(0), {}
    for folder in ("images", "annotations"):
        (root / folder).mkdir(parents=True)
    for split, count in SPLITS.items():
        images: list[dict] = []
        boxes: list[dict] = []
        for number in range(count):
            image, objects = paint(rng)
            image.save(root / "images" / (name := f"{split}_{number}.jpg"), quality=90)
            if split == "test":
                corners = [(x, y, x + SIDE, y + SIDE) for _, x, y in objects]
                truth[root / "images" / name] = np.array(corners)
            images.append(dict(id=number, file_name=name, width=WIDTH, height=HEIGHT))
            for label, x, y in objects:
                box = dict(category_id=label, bbox=[x, y, SIDE, SIDE], area=SIDE**2)
                boxes.append(dict(id=len(boxes) + 1, image_id=number, **box))
        categories = [dict(id=label, name=name) for label, name in enumerate(CLASSES)]
        content = dict(images=images, annotations=boxes, categories=categories)
        (root / "annotations" / f"{split}.json").write_text(json.dumps(content))
    return truth


def detections_on_seams(
    detector: "rp.Detector", truth: dict[Path, np.ndarray], score_thr: float
) -> np.ndarray:
    """For each test object that several tiles see, the detections whose centre lies on it.

    Those of any class count, and so does a piece of the object, whatever its IoU.
    """
    windows, counts = tile_windows(WIDTH, HEIGHT, detector.tile or WIDTH), []
    for path, boxes in truth.items():
        found = detector(path, score_thr)
        corners = geometry.to_corners(found.boxes) if found.corners is None else found.corners
        on_seams = boxes[(geometry.intersections(boxes[:, None], windows) > 1e-6).sum(axis=1) > 1]
        counts.append(geometry.contains(on_seams[:, None], corners.mean(axis=1)).sum(axis=1))
    return np.concatenate(counts)


def main() -> None:
    """Print the figures."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new one, for the data and the run")
    parser.add_argument("--tile", type=int, default=256)
    parser.add_argument("--epochs", type=int, help="by default 3, or 8 with --oriented")
    parser.add_argument("--oriented", action="store_true", help="long, rotated objects")
    args = parser.parse_args()
    data, started = args.folder / "data", time.process_time()
    truth = write_ships(data) if args.oriented else write_data(data)
    epochs = args.epochs or (8 if args.oriented else 3)
    options = dict(epochs=epochs, size=args.tile, tile=args.tile, work_dir=args.folder / "run")
    run = rp.train("reppoints-demo_shapes", data=data, **options)
    best = run.best or run.last
    print(f"Training took {time.process_time() - started:.0f} s of CPU time.")
    for name, tile in (("tiles", args.tile), ("whole", 0)):
        scores = rp.evaluate(best, data=data, tile=tile, work_dir=args.folder / name).metrics
        print(f"{name}: AP {scores['coco/bbox_mAP']:.3f}, AP50 {scores['coco/bbox_mAP_50']:.3f}")

    detector = rp.Detector.load(best)
    print(machine(detector.device))
    for score_thr in (detector.score_thr, 0.3):
        counts = detections_on_seams(detector, truth, score_thr)
        print(
            f"Above a score of {score_thr:.2f}, of {len(counts)} objects on seams, "
            f"{(counts > 1).sum()} ({(counts > 1).mean():.1%}) are found twice "
            f"and {(counts == 0).sum()} not at all."
        )
    image = np.asarray(Image.open(next(iter(truth))))
    for part in (image[: HEIGHT // 4, : WIDTH // 4], image, np.tile(image, (2, 2, 1))):
        tiles = len(tile_windows(part.shape[1], part.shape[0], args.tile))
        work = partial(next, detector.run([(None, detector.prepare(part))]))
        _, peak = seconds_and_peak(work, detector.device)
        print(f"{tiles} tiles: {peak:.0f} MiB beyond the model and the image.")


if __name__ == "__main__":
    main()
