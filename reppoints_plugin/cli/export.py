"""`reppoints export`."""

import argparse
from pathlib import Path

HELP = "Export a checkpoint to ONNX, and check the file against PyTorch."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the checkpoint and the output."""
    add = parser.add_argument
    add("checkpoint", type=Path)
    add("--out", type=Path, required=True, metavar="FILE.onnx")
    add("--config", help="needed only for a checkpoint from elsewhere")


def run(args: argparse.Namespace) -> int:
    """Export, and say what was checked."""
    from ..checkpoints.loading import load_model
    from ..inference.onnx.export import export_onnx

    checked = export_onnx(load_model(args.checkpoint, args.config, "cpu"), args.out)
    print(f"ONNX Runtime repeated {checked} detections of PyTorch on three test pictures.")
    print(f"Written: {args.out} ({args.out.stat().st_size / 1e6:.1f} MB)")
    return 0
