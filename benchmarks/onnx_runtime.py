"""Score an exported model and time it beside PyTorch, on the images of one annotation file."""

import argparse
import contextlib
import io
import json
import statistics
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from measure import machine, seconds
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from reppoints_plugin import Detector
from reppoints_plugin.data.images import read_image

Model = Callable[[np.ndarray], list[np.ndarray]]  # an image to its boxes, scores and labels


def average_precision(model: Model, classes: list[str], truth: COCO, folder: Path) -> float:
    """Score with pycocotools alone."""
    ids = {category["name"]: key for key, category in truth.cats.items()}
    results = []
    for key, image in truth.imgs.items():
        boxes, scores, labels = model(read_image(folder / image["file_name"]))
        boxes[:, 2:] -= boxes[:, :2]
        results += [
            dict(image_id=key, category_id=ids[classes[label]], bbox=box, score=score)
            for box, score, label in zip(boxes.tolist(), scores.tolist(), labels, strict=True)
        ]
    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return 100 * evaluation.stats[0]


def main() -> None:
    """Print AP and the median time for one image, from decoded pixels to detections."""
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("checkpoint", "onnx", "annotations", "images"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = args.threads
    session = onnxruntime.InferenceSession(args.onnx, options)
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    detector = Detector.load(args.checkpoint, device="cpu", score_thr=0.05)

    def in_pytorch(image: np.ndarray) -> list[np.ndarray]:
        found = detector(image)
        return [found.boxes, found.scores, found.labels]

    def in_onnx_runtime(image: np.ndarray) -> list[np.ndarray]:
        return session.run(["boxes", "scores", "labels"], {"image": image})

    truth, cpu = COCO(args.annotations), torch.device("cpu")
    images = [
        read_image(args.images / image["file_name"]) for image in truth.dataset["images"][:30]
    ]
    print(f"{machine(cpu)}, onnxruntime {onnxruntime.__version__}")
    for name, model in (("PyTorch", in_pytorch), ("ONNX Runtime", in_onnx_runtime)):
        score = average_precision(model, classes, truth, args.images)
        time = statistics.median(seconds(partial(model, image), cpu) for image in images)
        print(f"{name}: AP {score:.2f}, {1000 * time:.0f} ms an image")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main()
