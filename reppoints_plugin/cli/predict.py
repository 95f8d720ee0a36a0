"""`reppoints predict`: detections, pictures and labels for images, folders and videos."""

import argparse
import inspect
import os
import sys
from pathlib import Path

from ..errors import UserError
from . import common

HELP = "Detect objects in images, folders and videos, and draw them or write them as labels."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoint", metavar="CHECKPOINT", help="a .pth or .onnx file, a published name or a URL")
    add("inputs", metavar="INPUT", type=Path, nargs="+", help="an image, a video or a folder")
    add("--out", metavar="DIR", type=Path, required=True, help="for pictures and predictions.json")
    add(
        "--format",
        choices=["json", "coco", "yolo", "dota"],
        default="json",
        help="the others add a labelled copy of the images, for labelling tools and training",
    )
    add("--no-pictures", dest="pictures", action="store_false", help="draw nothing")
    add(
        "--score-thr",
        type=float,
        metavar="X",
        help="keep scores above X (default: the checkpoint's own threshold, or 0.3)",
    )
    common.add_size(parser)
    common.add_flags(parser, "--iou", "--max-det", "--classes", "--tile", "--tta")
    add("--trace", action="store_true", help="also give each detection's cell and initial points")
    add("--batch-size", type=int, help="most images in one pass (default: 1 on a CPU, else 8)")
    common.add_flags(parser, "--device", "--amp", "--compile", "--config")


def run(args: argparse.Namespace) -> int:
    # We report a bad video in our own words. OpenCV reads these when it starts.
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    from ..inference.detector import Detector
    from ..inference.inputs import find_inputs
    from ..inference.prediction import Prediction, describe_settings

    inputs = find_inputs(args.inputs, args.out)
    prediction = Prediction(inputs, args.out, args.format, args.pictures, args.trace)
    shared = vars(args).keys() & inspect.signature(Detector.load).parameters
    detector = Detector.load(**{name: getattr(args, name) for name in shared})
    if args.trace and not detector.traces:
        raise UserError(f"{args.checkpoint}: gives no cells for --trace. Leave the flag out.")
    print(describe_settings(detector), flush=True)
    prediction.run(detector)
    for line in (*prediction.summary(detector), *inputs.notes):
        print(line)
    for problem in prediction.problems:
        print(f"error: {problem}", file=sys.stderr)
    return 2 if prediction.problems else 0
