"""`reppoints export`."""

import argparse
from pathlib import Path

from ..settings import describe_size
from . import common

HELP = "Export a checkpoint to ONNX, and check the file against PyTorch."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the checkpoint and the output."""
    add = parser.add_argument
    add("checkpoint", metavar="CHECKPOINT", help="a path, a URL or a published model's name")
    add("--out", type=Path, required=True, metavar="FILE.onnx")
    common.add_size(parser)
    common.add_flags(parser, "--iou", "--max-det", "--config")


def run(args: argparse.Namespace) -> int:
    """Export, and say what was checked."""
    from ..checkpoints.sources import locate
    from ..files import check_outputs
    from ..inference.onnx import require_onnx

    require_onnx()
    locate(args.checkpoint)
    check_outputs([args.out], "export")

    from ..checkpoints.loading import load_model
    from ..inference.detector import Detector
    from ..inference.onnx.export import export_onnx
    from ..inference.torch_backend import TorchBackend

    backend = TorchBackend(load_model(args.checkpoint, args.config, "cpu", args.size))
    detector = Detector(backend, iou=args.iou, max_det=args.max_det)
    checked = export_onnx(detector, args.out)
    print(f"The graph resizes images to {describe_size(detector.size)}.")
    print(f"ONNX Runtime repeated {checked} detections of PyTorch on three test pictures.")
    print(f"Written: {args.out} ({args.out.stat().st_size / 1e6:.1f} MB)")
    return 0
