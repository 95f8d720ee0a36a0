"""Check that OpenVINO gives ONNX Runtime's detections on exported files.

It needs only `pip install openvino onnxruntime pillow`. OpenVINO sends usage data unless you opt
out, so run it with no network:

    unshare -n python benchmarks/openvino_check.py model.onnx fixed.onnx --images photos/

Each file is loaded as it is, once in fp32 and once with OpenVINO's default settings, which mean
bf16 on a CPU that has it. The exit status is 1 if too few of the detections agree.
"""

import argparse
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import openvino
from PIL import Image

SCORE_THR = 0.3
RUNS: dict[str, dict[str, str]] = {"fp32": {"INFERENCE_PRECISION_HINT": "f32"}, "default": {}}
# How far a corner may move, as a share of the image's long side; how far a score may move; and
# the share of the detections that must agree. Two runtimes round int8 differently in every layer.
TOLERANCES = {"fp32": (0.001, 0.01, 0.99), "default": (0.005, 0.05, 0.9), "int8": (0.03, 0.15, 0.8)}


def differences(wanted: dict[str, Any], found: dict[str, Any]) -> np.ndarray:
    """For each wanted detection, the (pixels, score) by which the nearest found one differs."""
    field, rows = "corners" if "corners" in wanted else "boxes", []
    for index in np.flatnonzero(wanted["scores"] > SCORE_THR):
        others = np.flatnonzero(found["labels"] == wanted["labels"][index])
        pairs = (
            (
                np.abs(found[field][other] - wanted[field][index]).max(),
                abs(found["scores"][other] - wanted["scores"][index]),
            )
            for other in others
        )
        rows.append(min(pairs, default=(np.inf, np.inf)))
    return np.array(rows).reshape(-1, 2)


def check(path: Path, pictures: list[Image.Image], int8: bool) -> bool:
    """Print how well the runtimes agree on one file, and say whether that is good enough."""
    session = onnxruntime.InferenceSession(path)
    names = [output.name for output in session.get_outputs()]
    height, width, _ = session.get_inputs()[0].shape
    if isinstance(width, int):
        pictures = [picture.resize((width, height)) for picture in pictures]
    images = [np.array(picture) for picture in pictures]
    expected = [dict(zip(names, session.run(names, {"image": i}), strict=True)) for i in images]
    passed = True
    for run, settings in RUNS.items():
        side, score, share = TOLERANCES["int8" if int8 else run]
        model = openvino.Core().compile_model(path, "CPU", settings)
        rows, agree = [], []
        for image, wanted in zip(images, expected, strict=True):
            outputs = model(image)
            found = {name: outputs[name] for name in names}
            # In both directions, so that extra detections count as well as missing ones.
            rows.append(np.vstack([differences(wanted, found), differences(found, wanted)]))
            agree += [row.all() for row in rows[-1] < (side * max(image.shape), score)]
        if not agree:
            sys.exit(f"{path}: finds nothing in these images. Give images of its classes.")
        pixels, scores = np.median(np.vstack(rows), axis=0)
        print(
            f"{path}, {run} ({model.get_property('INFERENCE_PRECISION_HINT').get_type_name()}): "
            f"{sum(agree)} of {len(agree)} detections agree. "
            f"The median difference is {pixels:.3f} pixels, and {scores:.4f} in the score."
        )
        passed &= bool(np.mean(agree) >= share)
    return passed


def main() -> None:
    """Check each file on the first images of a folder."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--images", type=Path, required=True, help="a folder of JPEG files")
    parser.add_argument("--count", type=int, default=20, help="how many images to use")
    parser.add_argument("--int8", action="store_true", help="the files are quantised")
    args = parser.parse_args()
    paths = sorted(args.images.rglob("*.jpg"))[: args.count]
    pictures = [Image.open(path).convert("RGB") for path in paths]
    results = [check(path, pictures, args.int8) for path in args.files]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
