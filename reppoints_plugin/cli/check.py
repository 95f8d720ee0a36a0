"""`reppoints check`: shows what a dataset contains, and how training would read it."""

import argparse
from pathlib import Path

from . import common

HELP = "Check a dataset, and draw sample images with their labels."
CONFIG = "reppoints-tiny_r18"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    about = "a folder of labelled images, or its label file; give several to join them"
    add("data", type=Path, nargs="+", metavar="DIR", help=about)
    common.add_flags(parser, "--images", "--label-format", "--classes", "--oriented")
    add(
        "--out",
        type=Path,
        default=Path("work_dirs", "check"),
        metavar="DIR",
        help="where to write samples.jpg (default: %(default)s)",
    )
    common.add_size(parser, f"the size of {CONFIG}")
    add("--tile", type=int, metavar="N", help="check object sizes for tiles of N pixels")
    add(
        "--stride",
        type=common.positive,
        default=8,
        help="the model's smallest stride; narrower objects are reported (default: 8)",
    )


def run(args: argparse.Namespace) -> int:
    from ..config.loading import load_config
    from ..config.size import input_size
    from ..data.check import check_data
    from ..data.classes import with_classes
    from ..data.sets import Split, chosen_classes, for_training, read_sets
    from ..data.sheet import arrange, pick_samples
    from ..data.splits import TooFewImages
    from ..files import check_outputs
    from ..inference.drawing import draw
    from ..inference.pictures import save_picture
    from ..settings import as_size, as_tile

    sheet = args.out / "samples.jpg"
    check_outputs([sheet], "check")
    found, notes = read_sets(args.data, args.images, args.label_format, args.oriented)
    classes = chosen_classes(next(iter(found.values())), args.classes)
    size = as_size(args.size) if args.size else input_size(load_config(CONFIG))
    try:
        splits, caveat = for_training(found, classes), ""
    except TooFewImages as error:  # The labels can still be looked at, and scored.
        splits = {name: Split(with_classes(labels, classes)) for name, labels in found.items()}
        caveat = f"\nYou cannot train on this dataset yet. {error}"
    report = check_data(splits, notes, size, args.stride, as_tile(args.tile))
    print(report.details() + caveat)

    samples = pick_samples(report)
    pictures = [draw(s.image, s.boxes, s.labels, report.classes) for s in samples]
    save_picture(arrange(pictures, [s.caption for s in samples]), sheet, "check")
    print(f"\nSample images with their labels: {sheet}")
    return 0
