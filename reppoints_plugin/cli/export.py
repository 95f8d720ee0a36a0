"""`reppoints export`."""

import argparse
from pathlib import Path

from . import common

HELP = "Export a checkpoint to ONNX, and check the file against PyTorch."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the checkpoint and the output."""
    add = parser.add_argument
    add("checkpoint", metavar="CHECKPOINT", help="a path, a URL or a published model's name")
    add("--out", type=Path, required=True, metavar="FILE.onnx")
    add("--config", help="needed only for a checkpoint from elsewhere")
    common.add_size(parser)


def run(args: argparse.Namespace) -> int:
    """Export, and say what was checked."""
    from ..checkpoints.sources import locate
    from ..files import check_outputs
    from ..inference.onnx import require_onnx

    require_onnx()
    locate(args.checkpoint)
    check_outputs([args.out], "export")

    from ..checkpoints.loading import load_model
    from ..config.size import describe_size, input_size
    from ..inference.onnx.export import export_onnx

    loaded = load_model(args.checkpoint, args.config, "cpu", args.size)
    checked = export_onnx(loaded, args.out)
    print(f"The graph resizes images to {describe_size(input_size(loaded.config))}.")
    print(f"ONNX Runtime repeated {checked} detections of PyTorch on three test pictures.")
    print(f"Written: {args.out} ({args.out.stat().st_size / 1e6:.1f} MB)")
    return 0
