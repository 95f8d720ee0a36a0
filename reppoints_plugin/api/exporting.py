"""From a checkpoint to an ONNX file that has been checked, and that may be quantised to int8."""

import io
import statistics
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from timeit import timeit
from typing import Any

import numpy as np

from ..checkpoints.sources import locate
from ..console import announce, tidy_console
from ..data.images import read_image
from ..data.provenance import TrainedOn
from ..data.sets import Paths, as_roots, for_scoring, read_sets
from ..data.tiles import tile_windows
from ..errors import UserError
from ..files import atomic_write, check_outputs
from ..inference.detector import Detector
from ..inference.onnx import require_onnx
from ..settings import MAX_SIDE, describe_size
from .scoring import evaluate

_CALIBRATION_IMAGES, _CALIBRATION_TILES, _TIMED_IMAGES = 100, 4, 20


@tidy_console()
def export(
    checkpoint: str | Path,
    out: str | Path,
    *,
    size: int | Sequence[int] | None = None,
    shape: Sequence[int] | None = None,
    int8: bool = False,
    data: Paths | None = None,
    images: str | Path | None = None,
    label_format: str | None = None,
    iou: float | None = None,
    max_det: int | None = None,
    config: Any = None,
) -> Path:
    """Write a model to the ONNX file `out`. Each keyword is a flag of `reppoints export`.

    Args:
        size: The size that images are resized to. By default, the checkpoint's.
        shape: The width and height of the images, if they all have the same. That file is faster.
        int8: Quantise the model, and print its AP and time before and after.
        data: The labelled folder for `int8`. Its training images calibrate the quantisation, and
            AP is measured on its validation images.
    """
    out = Path(out).expanduser()
    require_onnx()
    if int8 != (data is not None):
        raise UserError(
            "Give both --int8 and --data DIR, or neither. Quantisation needs your images."
        )
    fixed = None if shape is None else _as_shape(shape)
    locate(checkpoint)
    check_outputs([out], "export")
    roots = None if data is None else as_roots(data)

    from ..checkpoints.loading import load_model
    from ..inference.onnx.export import compare, to_onnx
    from ..inference.torch_backend import TorchBackend

    backend = TorchBackend(load_model(checkpoint, config, "cpu", size))
    detector = Detector(backend, iou=iou, max_det=max_det)
    if detector.tile and fixed and fixed[0] != fixed[1]:
        raise UserError(
            f"This model detects in square tiles. A shape of {fixed[0]}x{fixed[1]} would shrink "
            f"each tile. Give --shape {detector.tile} {detector.tile}, or remove --shape."
        )
    content = to_onnx(detector, out, fixed)
    compared = compare(content, detector, out)
    taken = f"takes images of {shape[0]}x{shape[1]} pixels" if shape else "takes images of any size"
    announce(f"The ONNX model {taken}, and resizes them to {describe_size(detector.size)}.")
    announce(
        f"Check passed: {compared} detections on three test images match PyTorch's detections."
    )
    if roots:
        content = _quantised(content, detector, roots, images, label_format)
    with atomic_write(out, "export") as file:
        file.write(content)
    announce(f"Written: {out} ({len(content) / 1e6:.1f} MB)")
    return out


def _as_shape(shape: Any) -> tuple[int, int]:
    match shape:
        case [int(width), int(height)] if min(shape) > 0 and max(shape) <= MAX_SIDE:
            return width, height
    raise UserError(
        f"The shape cannot be {shape!r}. Give the images' width and height, from 1 to {MAX_SIDE}."
    )


def _quantised(
    content: bytes, original: Detector, data: Paths, images: Any, label_format: str | None
) -> bytes:
    """Quantise a file's content, and print what that changes."""
    from ..inference.onnx.quantise import quantise

    splits = read_sets(data, images, label_format, original.settings.oriented).splits
    if "train" not in splits:
        raise UserError("--data has no training split. Give the set that the model was trained on.")
    _, split = for_scoring(splits, "train", TrainedOn.read(original.backend.trained_on))
    paths = split.labels.paths
    paths = paths[:: -(-len(paths) // _CALIBRATION_IMAGES)]  # evenly spread over the split
    announce(f"Quantising on {len(paths)} training images, then scoring the validation split.")
    contents = dict(fp32=content, int8=quantise(content, _views(paths, original.tile)))

    score = partial(evaluate, images=images, label_format=label_format, split="val", device="cpu")
    seconds = {}
    for name in contents:
        with TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):
            file = Path(folder, "model.onnx")
            file.write_bytes(contents[name])
            ap = score(file, data).metrics["coco/bbox_mAP"]
            seconds[name] = _median_seconds(Detector.load(file, device="cpu"), paths)
        announce(f"  {name}: AP {ap:.3f}, {1000 * seconds[name]:.1f} ms for an image")
    if seconds["int8"] >= seconds["fp32"]:
        announce("On this CPU, ONNX Runtime is not faster in int8. Another runtime or CPU may be.")
    return contents["int8"]


def _views(paths: Sequence[str], tile: int | None) -> Iterator[np.ndarray]:
    """What the graph gets from `Detector`: each whole image, and a sample of its tiles."""
    rng = np.random.default_rng(0)
    for image in map(read_image, paths):
        yield image
        if tile and len(windows := tile_windows(image.shape[1], image.shape[0], tile)) > 1:
            for x1, y1, x2, y2 in rng.permutation(windows)[:_CALIBRATION_TILES]:
                yield np.ascontiguousarray(image[y1:y2, x1:x2])


def _median_seconds(detector: Detector, paths: Sequence[str]) -> float:
    """The time from decoded pixels to detections."""
    timings = (timeit(partial(detector, read_image(p)), number=1) for p in paths[:_TIMED_IMAGES])
    return statistics.median(timings)
