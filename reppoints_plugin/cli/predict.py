"""`reppoints predict`: detections, pictures and labels for images, videos and cameras."""

import argparse
import inspect
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from ..console import keep_freed_memory
from ..errors import UserError
from ..settings import describe_size
from . import common

if TYPE_CHECKING:
    from ..inference.inputs import Inputs

HELP = "Detect objects in images, videos or a camera's stream. Draw them, or save them as labels."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoint", metavar="CHECKPOINT", help="a .pth or .onnx file, a model's name or a URL")
    about = "images, videos and folders; or one camera's number, such as 0, or one stream's URL"
    add("inputs", metavar="INPUT", nargs="+", help=about)
    about = "the folder for the pictures and predictions.json"
    add("--out", metavar="DIR", type=Path, required=True, help=about)
    about = "with coco, yolo or dota, also save the detections as labels to correct and train on"
    add("--format", choices=["json", "coco", "yolo", "dota"], default="json", help=about)
    add("--no-pictures", dest="pictures", action="store_false", help="do not draw the detections")
    about = "use only every Nth frame of a video, a camera or a stream"
    add("--every", type=common.positive, default=1, metavar="N", help=about)
    about = "keep detections that score above X (default: the checkpoint's threshold, or 0.3)"
    add("--score-thr", type=float, metavar="X", help=about)
    common.add_size(parser)
    common.add_flags(parser, "--iou", "--max-det", "--classes", "--tile", "--tta")
    about = "also draw and save each detection's feature map cell and initial points"
    add("--trace", action="store_true", help=about)
    about = "images or tiles in one batch (default: 1 to 8, depending on the input size)"
    add("--batch-size", type=int, help=about)
    common.add_flags(parser, "--device", "--amp", "--compile", "--config")


def run(args: argparse.Namespace) -> int:
    # Hide OpenCV's messages, because we report a bad video ourselves. Set before its import.
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    # Idle torch threads would spin for milliseconds, on the cores that read and save the images.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    from ..checkpoints.sources import locate
    from ..files import reserving
    from ..inference.inputs import find_inputs

    inputs = find_inputs(args.inputs, args.out, args.every)
    locate(args.checkpoint)  # so that a mistyped name leaves no folder behind
    with reserving(args.out):
        return _predict(args, inputs)


def _predict(args: argparse.Namespace, inputs: "Inputs") -> int:
    from ..inference.detector import Detector
    from ..inference.passes import fitting_batch
    from ..inference.prediction import Prediction

    prediction = Prediction(inputs, args.out, args.format, args.pictures, args.trace)
    shared = vars(args).keys() & inspect.signature(Detector.load).parameters
    detector = Detector.load(**{name: getattr(args, name) for name in shared})
    keep_freed_memory()
    if args.batch_size is None:
        detector.batch_size = fitting_batch(detector.size, detector.device)
    if args.trace and not detector.traces:
        raise UserError(f"{args.checkpoint}: this model does not support --trace. Remove the flag.")
    size = describe_size(detector.size, detector.tile)
    stop = " Press Ctrl-C to stop." if inputs.stream else ""
    threshold = f"score threshold {detector.score_thr:g}"
    print(f"Predicting on {detector.device} at {size}, with {threshold}.{stop}", flush=True)
    interrupt = None
    try:
        prediction.run(detector)
    except KeyboardInterrupt as error:  # The results are kept, so the summary is printed too.
        interrupt = error
    for line in (*prediction.summary(detector), *inputs.notes):
        print(line)
    for problem in prediction.problems:
        print(f"error: {problem}", file=sys.stderr)
    if interrupt:
        raise interrupt
    return 2 if prediction.problems else 0
