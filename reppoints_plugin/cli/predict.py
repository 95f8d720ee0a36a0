"""`reppoints predict`: detections, pictures and labels for images, folders and videos."""

import argparse
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from ..data.notes import counted
from ..errors import UserError
from . import common

if TYPE_CHECKING:
    from ..inference.detector import Detector
    from ..inference.prediction import Prediction

HELP = "Detect objects in images, folders and videos, and draw them or write them as labels."

_CLASSES_IN_SUMMARY = 8
_OPTIONS = (  # the flags that `Detector.load` takes
    *("config", "device", "tta", "score_thr", "batch_size", "size", "tile", "iou", "max_det"),
    *("classes", "amp", "compile"),
)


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
    from ..inference.prediction import PREDICTIONS, Prediction

    inputs = find_inputs(args.inputs, args.out)
    prediction = Prediction(inputs, args.out, args.format, args.pictures, args.trace)
    detector = Detector.load(args.checkpoint, **{name: getattr(args, name) for name in _OPTIONS})
    if args.trace and not detector.traces:
        raise UserError(f"{args.checkpoint}: gives no cells for --trace. Leave the flag out.")
    print(_settings(detector), flush=True)
    prediction.run(detector)

    if prediction.images or prediction.frames:
        print(_summary(prediction, detector.score_thr))
        if prediction.full:
            print(
                f"The limit of {detector.max_det} detections was reached in {prediction.full} of "
                "the images, so objects may be missing. Raise it with --max-det."
            )
        print(f"Detections: {args.out / PREDICTIONS}")
        if prediction.label_set:
            print(f"Labels: {args.out / prediction.label_set.index}")
        if args.pictures:
            print(f"Pictures: {prediction.picture_folder}")
    for note in inputs.notes:
        print(note)
    for problem in prediction.problems:
        print(f"error: {problem}", file=sys.stderr)
    return 2 if prediction.problems else 0


def _settings(detector: "Detector") -> str:
    settings = [f"score threshold {detector.score_thr:g}"]
    if detector.size:
        long, short = detector.size
        settings.insert(0, f"size {long}" if long == short else f"size {long}x{short}")
    if detector.tile:
        settings.append(f"tiles of {detector.tile} pixels")
    return f"Predicting on {detector.device}: {', '.join(settings)}."


def _summary(prediction: "Prediction", score_thr: float) -> str:
    sources = [(prediction.images, "image"), (prediction.frames, "frame")]
    where = " and ".join(counted(number, noun) for number, noun in sources if number)
    if not prediction.found:
        return f"No detections in {where} score above {score_thr:g} (--score-thr)."
    classes = [f"{n:,} {name}" for name, n in prediction.found.most_common(_CLASSES_IN_SUMMARY)]
    if len(prediction.found) > len(classes):
        classes.append("and others")
    return f"{counted(prediction.found.total(), 'detection')} in {where}: {', '.join(classes)}."
