"""`reppoints predict`: detections and pictures for images, folders and videos."""

import argparse
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..inference.prediction import Summary

HELP = "Detect objects in images, folders and videos, and draw them."

_CLASSES_IN_SUMMARY = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoint", metavar="CHECKPOINT", type=Path, help="a trained model, such as best.pth")
    add("inputs", metavar="INPUT", type=Path, nargs="+", help="an image, a video or a folder")
    add("--out", metavar="DIR", type=Path, required=True, help="for pictures and predictions.json")
    add("--config", help="a config's path or name; only for a checkpoint from elsewhere")
    add("--score-thr", type=float, default=0.3, help="keep scores above this (default: 0.3)")
    add("--device", help="such as cpu or cuda:1 (default: CUDA if there is one)")
    add("--batch-size", type=int, help="most images in one pass (default: 1 on a CPU, else 8)")
    add("--tta", action="store_true", help="test at several scales, with and without a flip")
    add("--trace", action="store_true", help="also give each detection's cell and initial points")


def run(args: argparse.Namespace) -> int:
    # We report a bad video in our own words. OpenCV reads these when it starts.
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    from ..inference.inputs import find_inputs
    from ..inference.pictures import plan_pictures
    from ..inference.prediction import PREDICTIONS, check_output, predict_files

    inputs = find_inputs(args.inputs, args.out)
    targets = plan_pictures(inputs.files, inputs.root, args.out)
    check_output(targets.values(), args.out)

    # mmdet takes seconds to import, so a mistyped path is reported before it.
    from ..inference.detector import Detector

    detector = Detector.load(
        args.checkpoint, args.config, args.device, args.tta, args.score_thr, args.batch_size
    )
    summary = predict_files(detector, targets, args.out, args.trace)

    if summary.images or summary.frames:
        print(_describe(summary, args.score_thr))
        print(f"Wrote {args.out / PREDICTIONS} and the pictures beside it.")
    problems = inputs.problems + summary.problems
    for problem in problems:
        print(f"error: {problem}", file=sys.stderr)
    return 2 if problems else 0


def _describe(summary: "Summary", score_thr: float) -> str:
    sources = [(summary.images, "image"), (summary.frames, "video frame")]
    where = " and ".join(_count(number, noun) for number, noun in sources if number)
    if not summary.found:
        return f"No detections in {where} score above {score_thr:g} (--score-thr)."
    classes = [f"{n} {name}" for name, n in summary.found.most_common(_CLASSES_IN_SUMMARY)]
    if len(summary.found) > len(classes):
        classes.append("and others")
    return f"{_count(summary.found.total(), 'detection')} in {where}: {', '.join(classes)}."


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
