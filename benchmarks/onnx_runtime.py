"""Score an exported model and time it beside its checkpoint, on a labelled folder's test split."""

import argparse
import statistics
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import onnxruntime
import torch
from measure import machine, seconds

import reppoints_plugin as rp
from reppoints_plugin.data.images import IMAGE_SUFFIXES, read_image

TIMED = 30  # images


def main() -> None:
    """Print AP and the median time for one image, from decoded pixels to detections."""
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("checkpoint", "onnx", "data"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    files = sorted(path for path in args.data.rglob("*") if path.suffix.lower() in IMAGE_SUFFIXES)
    images, cpu = [read_image(path) for path in files[:TIMED]], torch.device("cpu")
    lines = [f"{machine(cpu)}, onnxruntime {onnxruntime.__version__}"]
    for model in (args.checkpoint, args.onnx):
        with TemporaryDirectory() as folder:
            scores = rp.evaluate(model, args.data, device="cpu", work_dir=folder).metrics
        detector = rp.Detector.load(model, device="cpu", score_thr=0.05)
        time = statistics.median(seconds(partial(detector, image), cpu) for image in images)
        lines.append(f"{model}: AP {100 * scores['coco/bbox_mAP']:.2f}, {1000 * time:.0f} ms")
    print("\n".join(lines))


if __name__ == "__main__":
    main()
