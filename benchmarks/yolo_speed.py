"""Time our models beside YOLO26n and YOLO26s, in ONNX Runtime and in OpenVINO (Linux).

    unshare -n python benchmarks/yolo_speed.py nano.pth small.pth --photos photos/

`yolo_peer.py` describes the environment. A time is from 640 x 480 pixels to final detections, on
two threads. The models take turns in three runs, and each run gives the median over the photos.
Every file has a fixed shape. Each of our models is compared with YOLO at its own input size.

YOLO has random weights, as many classes as the first checkpoint, and no NMS. Its graph gets bytes,
as ours does, so it runs without the Python code of Ultralytics. In ONNX Runtime, ours runs through
`Detector`. Both are quantised as `export --int8` does it. With NNCF, YOLO was no faster.
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from functools import partial
from itertools import cycle, product
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnx
import onnxruntime
import torch
from commands import header, row
from measure import machine, ratio
from yolo_peer import PHOTO, THREADS, Size, input_size, read_photos, workplace, write_yolo

import reppoints_plugin as rp
from reppoints_plugin.inference.onnx.quantise import quantise

YOLOS = ("YOLO26n", "YOLO26s")
RUNS, PHOTOS, CALIBRATION_PHOTOS = 3, 30, 8
WARM_UP, TURN = 0.3, 1.0  # seconds. While a model warms up, the last one's threads go to sleep.
YOLO_SCORE_THR = 0.25
# Goes before YOLO's graph, which wants floats from 0 to 1 with the channels first.
FROM_BYTES = """
<ir_version: {ir_version}, opset_import: ["": {opset}]>
from_bytes (uint8[{height}, {width}, 3] image) => (float[1, 3, {height}, {width}] scaled)
<int64[1] first = {{0}}, float white = {{255}}> {{
    batch = Unsqueeze(image, first)
    planes = Transpose<perm = [0, 3, 1, 2]>(batch)
    floats = Cast<to = 1>(planes)
    scaled = Div(floats, white)
}}
"""

Detect = Callable[[np.ndarray], object]


Contender = tuple[str, Size]  # a model's name, and the size that its network sees
RUNTIMES = ("ONNX Runtime, fp32", "OpenVINO, int8")


def in_openvino(path: Path, photos: list[np.ndarray]) -> Callable[[np.ndarray], Any]:
    """Quantise and compile a file. What is not in int8 has OpenVINO's default precision."""
    import openvino

    int8 = path.with_suffix(".int8.onnx")
    int8.write_bytes(quantise(path.read_bytes(), photos[:CALIBRATION_PHOTOS]))
    compiled = openvino.Core().compile_model(int8, "CPU", {"INFERENCE_NUM_THREADS": THREADS})
    return partial(compiled.create_infer_request().infer, share_inputs=True)


def yolo(name: str, classes: int, size: Size, photos: list[np.ndarray]) -> tuple[Detect, Detect]:
    """The model in each of the `RUNTIMES`."""
    path = write_yolo(name.lower(), classes, size, photos)[1]
    model, (width, height) = onnx.load(path), size
    versions = dict(ir_version=model.ir_version, opset=model.opset_import[0].version)
    start = onnx.parser.parse_model(FROM_BYTES.format(width=width, height=height, **versions))
    onnx.save(onnx.compose.merge_models(start, model, [("scaled", "images")]), path)

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])

    def detect(run: Callable[[np.ndarray], Any], photo: np.ndarray) -> object:
        rows = run(cv2.resize(photo, size))[0][0]  # each is a box, a score and a class
        rows = rows[rows[:, 4] > YOLO_SCORE_THR]
        return rows[:, :4] * (PHOTO[0] / width), rows[:, 4:]

    fp32 = partial(detect, lambda image: session.run(None, {"image": image}))
    return fp32, partial(detect, in_openvino(path, photos))


def ours(checkpoint: Path, size: Size, photos: list[np.ndarray]) -> tuple[Detect, Detect]:
    """The model in each of the `RUNTIMES`."""
    path = rp.export(checkpoint, "ours.onnx", shape=size)
    detector = rp.Detector.load(path, device="cpu", tile=0)
    run = in_openvino(path, photos)

    def detect(photo: np.ndarray) -> object:
        boxes, scores, labels, points, *_ = run(cv2.resize(photo, size)).to_tuple()
        kept, factor = scores > detector.score_thr, PHOTO[0] / size[0]
        return boxes[kept] * factor, scores[kept], labels[kept], points[kept] * factor

    return detector, detect


def milliseconds(detect: Detect, photos: list[np.ndarray], duration: float) -> float:
    """The median time for a photo, over `duration` seconds and at least three photos."""
    times: list[float] = []
    for photo in cycle(photos):
        start = time.perf_counter()
        detect(photo)
        times.append(time.perf_counter() - start)
        if len(times) >= 3 and sum(times) > duration:
            break
    return 1000 * statistics.median(times)


def compare(runtime: str, models: dict[Contender, Detect], photos: list[np.ndarray]) -> None:
    """Print the table of one runtime."""
    times: dict[Contender, list[float]] = {contender: [] for contender in models}
    for contender, detect in [*models.items()] * RUNS:
        milliseconds(detect, photos, WARM_UP)
        times[contender].append(milliseconds(detect, photos, TURN))
    header(runtime, "input", "ms", *(f"speed beside {name}" for name in YOLOS))
    for (name, size), own in times.items():
        spread = f"{statistics.median(own):.2f} ({min(own):.2f} to {max(own):.2f})"
        ratios = ("" if name in YOLOS else ratio(times[peer, size], own) for peer in YOLOS)
        row(name, "{} x {}".format(*size), spread, *ratios)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("checkpoints", type=Path, nargs="+", help="trained models")
    about = "a folder of .jpg files in which the models find objects"
    parser.add_argument("--photos", type=Path, required=True, help=about)
    args = parser.parse_args()
    photos = read_photos(args.photos, PHOTOS)
    paths = {str(path): path.absolute() for path in args.checkpoints}
    with workplace():
        import openvino

        os.environ["OMP_NUM_THREADS"] = str(THREADS)  # `Detector` follows it
        models, sizes, classes = {}, set(), 0
        for name, path in paths.items():
            detector = rp.Detector.load(path, device="cpu")
            size, classes = input_size(detector), classes or len(detector.classes)
            models[name, size] = ours(path, size, photos)
            sizes.add(size)
        for size, name in product(sorted(sizes), YOLOS):
            models[name, size] = yolo(name, classes, size, photos)
        cv2.setNumThreads(1)  # Its threads would compete with those of the runtimes.
        torch.set_num_threads(THREADS)
        versions = f"onnxruntime {onnxruntime.__version__}, openvino {openvino.__version__}"
        print(f"\n{machine(torch.device('cpu'))}, {versions}, {classes} classes")
        for index, runtime in enumerate(RUNTIMES):
            compare(runtime, {key: both[index] for key, both in models.items()}, photos)


if __name__ == "__main__":
    main()
