"""Time and memory to read generated labels, each time in a fresh process.

coco: a file of COCO's size, with our dataset and with mmdet's.
yolo: a label file for each image, once the images' sizes are cached, and the automatic split.
"""

import argparse
import contextlib
import io
import json
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image

CLASSES = tuple(f"class {number}" for number in range(80))
READERS = ("mmdet", "reppoints_plugin")
VERTICES = 24  # With this many in each polygon, the file is about as large as COCO's train2017.


def generate_coco(root: Path, images: int, boxes: int) -> None:
    """Write `labels.json`, and an empty file for each image: both readers open none."""
    rng = random.Random(0)
    (root / "images").mkdir()
    entries = [
        {"id": number, "file_name": f"{number:012}.jpg", "width": 640, "height": 480}
        for number in range(images)
    ]
    for entry in entries:
        (root / "images" / str(entry["file_name"])).touch()
    categories = [{"id": number, "name": name} for number, name in enumerate(CLASSES)]
    polygons = [
        json.dumps([[round(rng.uniform(0, 480), 2) for _ in range(2 * VERTICES)]])
        for _ in range(1000)
    ]
    with (root / "labels.json").open("w") as file:
        file.write(f'{{"images": {json.dumps(entries)}, "categories": {json.dumps(categories)}')
        file.write(', "annotations": [')
        for number in range(boxes):
            box = [round(rng.uniform(2, 240), 2) for _ in range(4)]
            file.write(
                f'{"," if number else ""}{{"segmentation": {rng.choice(polygons)}, '
                f'"area": {box[2] * box[3] * 0.6}, "iscrowd": 0, "bbox": {box}, "id": {number}, '
                f'"image_id": {rng.randrange(images)}, "category_id": {rng.randrange(80)}}}'
            )
        file.write("]}")


def generate_yolo(root: Path, images: int) -> None:
    """Write small images that all differ, each with seven boxes, as COCO has."""
    rng = random.Random(0)
    (root / "data.yaml").write_text(f"train: images\nnames: {list(CLASSES)}")
    for folder in ("images", "labels"):
        (root / folder).mkdir()
    for number in range(images):
        Image.frombytes("L", (32, 32), rng.randbytes(1024)).save(root / f"images/{number}.pgm")
        boxes = (" ".join(f"{rng.uniform(0.2, 0.6):.6f}" for _ in range(4)) for _ in range(7))
        lines = (f"{rng.randrange(80)} {box}\n" for box in boxes)
        (root / f"labels/{number}.txt").write_text("".join(lines))


def peak_megabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def measure_coco(reader: str, root: Path) -> dict[str, float]:
    from mmdet.datasets import CocoDataset as Theirs

    from reppoints_plugin.data.dataset import CocoDataset as Ours

    imports, cpu, wall = peak_megabytes(), time.process_time(), time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        dataset = (Theirs if reader == "mmdet" else Ours)(
            data_root=str(root),
            ann_file="labels.json",
            data_prefix=dict(img="images"),
            metainfo=dict(classes=CLASSES),
            filter_cfg=dict(filter_empty_gt=True, min_size=32),
        )
    return {
        "CPU s": time.process_time() - cpu,
        "wall s": time.perf_counter() - wall,
        "peak MB": peak_megabytes(),
        "of which imports": imports,
        "images": len(dataset),
        "boxes": sum(len(dataset.get_cat_ids(index)) for index in range(len(dataset))),
    }


def measure_yolo(root: Path) -> dict[str, float]:
    from reppoints_plugin.data.layout import read_layout
    from reppoints_plugin.data.sets import automatic_split

    imports, start = peak_megabytes(), time.perf_counter()
    data = read_layout(root).splits["train"]
    read, peak = time.perf_counter(), peak_megabytes()
    held_out = len(automatic_split(data)["val"].labels.images)
    return {
        "reading s": read - start,
        "peak MB": peak,
        "of which imports": imports,
        "splitting s": time.perf_counter() - read,
        "boxes": len(data.objects.boxes),
        "held out": held_out,
    }


def report(title: str, reader: str, root: Path) -> None:
    command = [sys.executable, __file__, "--measure", reader, str(root)]
    environment = os.environ | {"XDG_CACHE_HOME": str(root / ".cache")}
    figures = json.loads(subprocess.check_output(command, env=environment).splitlines()[-1])
    row = ", ".join(f"{name} {round(value, 1):,}" for name, value in figures.items())
    print(f"{title}: {row}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("format", nargs="?", choices=["coco", "yolo"], default="coco")
    parser.add_argument("--images", type=int, nargs="+", help="default: 118000; 10000 100000")
    parser.add_argument("--boxes", type=int, default=860_000, help="in the COCO file")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        reader, root = args.measure[0], Path(args.measure[1])
        print(json.dumps(measure_yolo(root) if reader == "yolo" else measure_coco(reader, root)))
        return
    for images in args.images or ([118_000] if args.format == "coco" else [10_000, 100_000]):
        with tempfile.TemporaryDirectory() as folder:
            root = Path(folder)
            if args.format == "coco":
                generate_coco(root, images, args.boxes)
                size = (root / "labels.json").stat().st_size / 1e6
                print(f"{images:,} images, {args.boxes:,} boxes, {size:.0f} MB", flush=True)
                for reader in READERS:
                    report(reader, reader, root)
            else:
                generate_yolo(root, images)
                report(f"{images:,} files, decoding every image", "yolo", root)
                report(f"{images:,} files, sizes known", "yolo", root)


if __name__ == "__main__":
    main()
