"""What the comparisons with Ultralytics' YOLO26 share: the photos, the cores and YOLO's files.

They run in an environment of their own, which has this package, `onnx`, `onnxruntime`,
`ultralytics`, `onnxslim` and `openvino`. Ultralytics and OpenVINO send usage data, so the scripts
refuse to run with a network.
"""

import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cv2
import numpy as np
import torch

from reppoints_plugin.data.images import read_image
from reppoints_plugin.inference.onnx.resizing import Resizing

THREADS = 2
PHOTO = (640, 480)

Size = tuple[int, int]  # width and height


def input_size(detector: Any) -> Size:
    """What our network sees of a photo. YOLO gets the same."""
    size = Resizing(detector.size, keep_ratio=True).size_of(*PHOTO)
    if size[0] % 32 or size[1] % 32:
        sys.exit(f"YOLO needs multiples of 32 pixels, but our model resizes a photo to {size}.")
    return size


def read_photos(folder: Path, count: int) -> list[np.ndarray]:
    """Up to `count` of the JPEG files under `folder`, as RGB arrays of 640 x 480 pixels."""
    paths = sorted(folder.rglob("*.jpg"))
    if not paths:
        sys.exit(f"{folder}: has no .jpg files.")
    return [cv2.resize(read_image(path), PHOTO) for path in paths[:: -(-len(paths) // count)]]


@contextmanager
def workplace() -> Iterator[None]:
    """Within the block, work offline, on two cores and in a temporary folder."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("Ultralytics and OpenVINO send usage data. Run this under `unshare -n`.")
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:THREADS])
    with TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=folder)
        yield


def write_yolo(name: str, classes: int, size: Size, photos: list[np.ndarray]) -> tuple[Path, Path]:
    """Write a checkpoint with random weights, and its ONNX file, which needs no NMS."""
    from ultralytics import YOLO
    from ultralytics.nn.tasks import DetectionModel

    yolo = YOLO(f"{name}.yaml")
    yolo.model = DetectionModel(f"{name}.yaml", nc=classes, verbose=False)
    # Without real statistics, the maps fade to nearly zero, which neither int8 nor a CPU handles
    # as it does a trained model's maps.
    for layer in yolo.model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
    with torch.no_grad():
        batch = cv2.dnn.blobFromImages(photos[:2], 1 / 255, size)
        yolo.model.train()(torch.from_numpy(batch))
    checkpoint = Path(f"{name}.pt")
    yolo.save(checkpoint)
    return checkpoint, Path(YOLO(checkpoint).export(format="onnx", imgsz=size[::-1], nms=False))
