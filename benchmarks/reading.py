"""Time and memory to read a generated annotation file of COCO's size: ours and mmdet's.

Each dataset is built in a fresh process, after the same imports.
"""

import argparse
import contextlib
import io
import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CLASSES = tuple(f"class {number}" for number in range(80))
READERS = ("mmdet", "reppoints_plugin")
VERTICES = 24  # With this many in each polygon, the file is about as large as COCO's train2017.


def generate(root: Path, images: int, boxes: int) -> None:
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


def peak_megabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def measure(reader: str, root: Path) -> dict[str, float]:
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=118_000)
    parser.add_argument("--boxes", type=int, default=860_000)
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        print(json.dumps(measure(args.measure[0], Path(args.measure[1]))))
        return
    with tempfile.TemporaryDirectory() as folder:
        generate(Path(folder), args.images, args.boxes)
        size = Path(folder, "labels.json").stat().st_size / 1e6
        print(f"{args.images:,} images, {args.boxes:,} boxes, {size:.0f} MB", flush=True)
        for reader in READERS:
            command = [sys.executable, __file__, "--measure", reader, folder]
            figures = json.loads(subprocess.check_output(command).splitlines()[-1])
            row = ", ".join(f"{name} {round(value, 1):,}" for name, value in figures.items())
            print(f"{reader}: {row}", flush=True)


if __name__ == "__main__":
    main()
