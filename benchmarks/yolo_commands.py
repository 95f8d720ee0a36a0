"""Time `reppoints predict` beside `yolo predict` with YOLO26n, start-up included (Linux).

    unshare -n python benchmarks/yolo_commands.py nano.pth --photos photos/

`yolo_peer.py` describes the environment. The photos are resized to 640 x 480 and repeated. Both
networks see them at our checkpoint's size, and both ONNX files have a fixed shape. The commands
take turns on the same two cores. Each chooses its own threads and batches, as it does for a user:
Ultralytics gives torch one thread fewer than the machine has cores.

YOLO's weights are random, so it finds nothing. It still saves every picture, but draws no box.
We draw every detection, and we also write predictions.json. Both differences favour YOLO.
"""

import argparse
import json
import os
import shutil
import statistics
import sys
from itertools import product
from pathlib import Path

import numpy as np
import torch
from commands import REPPOINTS, Cost, header, row, run
from measure import machine, ratio
from PIL import Image
from yolo_peer import PHOTO, THREADS, Size, input_size, read_photos, workplace, write_yolo

import reppoints_plugin as rp

YOLO = ["-c", "from ultralytics.cfg import entrypoint; entrypoint()"]


def write_photos(photos: list[np.ndarray], count: int) -> None:
    Path("photos").mkdir()
    for number in range(count):
        Image.fromarray(photos[number % len(photos)]).save(f"photos/{number:05}.jpg", quality=90)


def run_yolo(model: Path, size: Size, pictures: bool) -> Cost:
    """`verbose=False` spares it a printed line for each image."""
    sides = "{1},{0}".format(*size)
    options = dict(model=model, source="photos", imgsz=sides, save=pictures, device="cpu")
    options |= dict(project=Path("out").absolute(), verbose=False)
    return run(*YOLO, "predict", *(f"{name}={value}" for name, value in options.items()))


def run_ours(model: Path, pictures: bool) -> Cost:
    flags = ["--out", "out", "--tile", 0, "--device", "cpu"]
    return run(*REPPOINTS, "predict", model, "photos", *flags, *["--no-pictures"] * (not pictures))


def check_and_remove_output(pictures: int) -> None:
    if (saved := len(list(Path("out").rglob("*.jpg")))) != pictures:
        sys.exit(f"A command saved {saved} pictures, not {pictures}.")
    shutil.rmtree("out", ignore_errors=True)


def median(costs: list[Cost]) -> Cost:
    return Cost(*map(statistics.median, zip(*costs, strict=True)))


def compare(name: str, models: tuple[Path, Path], size: Size, pictures: bool, runs: int) -> None:
    """Print one row. `models` are YOLO's file and ours."""
    theirs, ours, images = [], [], len(os.listdir("photos"))
    for _ in range(runs):
        theirs.append(run_yolo(models[0], size, pictures))
        check_and_remove_output(images * pictures)
        ours.append(run_ours(models[1], pictures))
        records = json.loads(Path("out/predictions.json").read_bytes())
        check_and_remove_output(images * pictures)
    name += f", {len(records)} images, {'with' if pictures else 'without'} pictures"
    speed = ratio([cost.seconds for cost in theirs], [cost.seconds for cost in ours])
    row(name, median(theirs), median(ours), speed, sum(len(r["detections"]) for r in records))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("checkpoint", type=Path, help="a trained model")
    add("--photos", type=Path, required=True, help=".jpg files in which the model finds objects")
    add("--images", type=int, default=1000)
    add("--runs", type=int, default=3)
    add("--files", nargs="+", choices=["onnx", "checkpoint"], default=["onnx", "checkpoint"])
    add("--pictures", nargs="+", choices=["yes", "no"], default=["yes"], help="whether to draw")
    args = parser.parse_args()
    checkpoint, photos = args.checkpoint.absolute(), read_photos(args.photos, args.images)
    with workplace():
        write_photos(photos, args.images)
        exported = rp.export(checkpoint, "ours.onnx", shape=PHOTO)
        detector = rp.Detector.load(exported)
        classes, size = len(detector.classes), input_size(detector)
        yolo_checkpoint, yolo_exported = write_yolo("yolo26n", classes, size, photos)
        models = dict(onnx=(yolo_exported, exported), checkpoint=(yolo_checkpoint, checkpoint))
        for name in ("OMP_NUM_THREADS", "PYTHONDONTWRITEBYTECODE"):  # as in a user's shell
            os.environ.pop(name, None)
        os.environ["PYTHONPATH"] = str(Path(rp.__file__).parents[1])
        torch.set_num_threads(THREADS)
        print(f"\n{machine(torch.device('cpu'))}, {size[0]} x {size[1]} pixels")
        header("seconds (of CPU)", "yolo predict", "reppoints predict", "ratio", "our detections")
        for kind, pictures in product(args.files, args.pictures):
            compare(kind, models[kind], size, pictures == "yes", args.runs)


if __name__ == "__main__":
    main()
