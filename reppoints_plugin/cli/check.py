"""`reppoints check`: what a data set holds, and what training would make of it."""

import argparse
from pathlib import Path

HELP = "check a data set, and draw a sheet of its labels"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, metavar="DIR", help="a data folder, or one COCO file")
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("work_dirs", "check"),
        metavar="DIR",
        help="where to write samples.jpg (default: %(default)s)",
    )
    parser.add_argument(
        "--scale",
        type=_pixels,
        nargs=2,
        metavar=("LONG", "SHORT"),
        help="judge small objects once images are resized to fit this (default: as they are)",
    )
    parser.add_argument(
        "--stride", type=_pixels, default=8, help="the model's finest stride (default: %(default)s)"
    )


def run(args: argparse.Namespace) -> int:
    from ..data.check import check_data
    from ..data.layout import find_layout
    from ..data.sheet import arrange, pick_samples
    from ..files import atomic_write
    from ..inference.drawing import draw

    report = check_data(find_layout(args.data), scale=args.scale, stride=args.stride)
    print(report.details())

    samples = pick_samples(report)
    pictures = [draw(s.image, s.boxes, s.labels, report.classes) for s in samples]
    sheet = args.out / "samples.jpg"
    with atomic_write(sheet) as file:
        arrange(pictures, [s.caption for s in samples]).save(
            file, "JPEG", quality=92, subsampling=0
        )
    print(f"\nSample images with their labels: {sheet}")
    return 0


def _pixels(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number of pixels")
    return int(text)
