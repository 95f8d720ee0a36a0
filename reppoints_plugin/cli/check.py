"""`reppoints check`: what a data set holds, and what training would make of it."""

import argparse
from pathlib import Path

from .common import positive

HELP = "Check a data set, and draw a sheet of its labels."
CONFIG = "reppoints-tiny_r18"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=Path, metavar="DIR", help="a folder of labelled images, or its label file")
    add("--images", metavar="DIR", help="where the images are, if the labels do not show it")
    add(
        "--out",
        type=Path,
        default=Path("work_dirs", "check"),
        metavar="DIR",
        help="where to write samples.jpg (default: %(default)s)",
    )
    add(
        "--size",
        "--scale",
        type=positive,
        nargs="+",
        metavar="N",
        help=f"judge objects at this training size, N or LONG SHORT (default: {CONFIG}'s)",
    )
    add("--tile", type=positive, metavar="N", help="judge objects in tiles of N pixels")
    add("--stride", type=positive, default=8, help="the model's finest stride (default: 8)")


def run(args: argparse.Namespace) -> int:
    from ..config.loading import load_config
    from ..config.size import as_size, input_size
    from ..data.check import check_data
    from ..data.layout import find_layout
    from ..data.sheet import arrange, pick_samples
    from ..data.splits import TooFewImages
    from ..files import atomic_write, check_outputs
    from ..inference.drawing import draw

    sheet = args.out / "samples.jpg"
    check_outputs([sheet], "check")
    splits = find_layout(args.data, args.images)
    size = as_size(args.size) if args.size else input_size(load_config(CONFIG))
    seen = dict(scale=size, stride=args.stride, tile=args.tile)
    try:
        report, caveat = check_data(splits, **seen), ""
    except TooFewImages as error:  # The labels can still be looked at, and scored.
        splits = {name: split.whole() for name, split in splits.items() if name != "val"}
        report, caveat = check_data(splits, **seen), f"\nIt cannot be trained on yet. {error}"
    print(report.details() + caveat)

    samples = pick_samples(report)
    pictures = [draw(s.image, s.boxes, s.labels, report.classes) for s in samples]
    with atomic_write(sheet, "check") as file:
        arrange(pictures, [s.caption for s in samples]).save(
            file, "JPEG", quality=92, subsampling=0
        )
    print(f"\nSample images with their labels: {sheet}")
    return 0
