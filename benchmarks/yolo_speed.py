"""Time our models beside YOLO26n and YOLO26s, in ONNX Runtime and in OpenVINO (Linux).

    unshare -n python benchmarks/yolo_speed.py nano.pth small.pth --photos photos/

`yolo_peer.py` describes the environment. A time is from 640 x 480 pixels to final detections, on
two threads. The models take turns in three runs, and each run gives the median over the photos.
Every file has a fixed shape. YOLO sees 512 x 384 pixels, and ours see the size of their checkpoint.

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
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import onnx
import onnxruntime
import torch
from commands import header, row
from measure import machine, ratio
from yolo_peer import PHOTO, THREADS, YOLO_INPUT, read_photos, workplace, write_yolo

import reppoints_plugin as rp
from reppoints_plugin.inference.onnx.quantise import quantise
from reppoints_plugin.inference.onnx.resizing import Resizing

YOLOS = {"YOLO26n": "yolo26n", "YOLO26s": "yolo26s"}
RUNS, PHOTOS, CALIBRATION_PHOTOS = 3, 30, 8
WARM_UP, TURN = 0.3, 1.5  # seconds. While a model warms up, the last one's threads go to sleep.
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


class Contender(NamedTuple):
    size: tuple[int, int]  # the width and height that the network sees
    runtimes: dict[str, Detect]


def in_openvino(path: Path, photos: list[np.ndarray]) -> Callable[[np.ndarray], Any]:
    """Quantise and compile a file. What is not in int8 has OpenVINO's default precision."""
    import openvino

    int8 = path.with_suffix(".int8.onnx")
    int8.write_bytes(quantise(path.read_bytes(), photos[:CALIBRATION_PHOTOS]))
    compiled = openvino.Core().compile_model(int8, "CPU", {"INFERENCE_NUM_THREADS": THREADS})
    return partial(compiled.create_infer_request().infer, share_inputs=True)


def yolo(name: str, classes: int, photos: list[np.ndarray]) -> Contender:
    path = write_yolo(name, classes, photos)[1]
    model, (width, height) = onnx.load(path), YOLO_INPUT
    versions = dict(ir_version=model.ir_version, opset=model.opset_import[0].version)
    start = onnx.parser.parse_model(FROM_BYTES.format(width=width, height=height, **versions))
    onnx.save(onnx.compose.merge_models(start, model, [("scaled", "images")]), path)

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])

    def detect(run: Callable[[np.ndarray], Any], photo: np.ndarray) -> object:
        rows = run(cv2.resize(photo, YOLO_INPUT))[0][0]  # each is a box, a score and a class
        rows = rows[rows[:, 4] > YOLO_SCORE_THR]
        return rows[:, :4] * (PHOTO[0] / width), rows[:, 4:]

    fp32 = partial(detect, lambda image: session.run(None, {"image": image}))
    return Contender(YOLO_INPUT, runtimes(fp32, partial(detect, in_openvino(path, photos))))


def ours(checkpoint: Path, sides: Any, photos: list[np.ndarray]) -> Contender:
    size = Resizing(sides, keep_ratio=True).size_of(*PHOTO)
    path = rp.export(checkpoint, "ours.onnx", shape=size)
    detector = rp.Detector.load(path, device="cpu", tile=0)
    run = in_openvino(path, photos)

    def detect(photo: np.ndarray) -> object:
        boxes, scores, labels, points, *_ = run(cv2.resize(photo, size)).to_tuple()
        kept, factor = scores > detector.score_thr, PHOTO[0] / size[0]
        return boxes[kept] * factor, scores[kept], labels[kept], points[kept] * factor

    return Contender(size, runtimes(detector, detect))


def runtimes(fp32: Detect, int8: Detect) -> dict[str, Detect]:
    return {"ONNX Runtime, fp32": fp32, "OpenVINO, int8": int8}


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


def compare(contenders: dict[str, Contender], runtime: str, photos: list[np.ndarray]) -> None:
    """Print the table of one runtime."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for name in [*contenders] * RUNS:
        detect = contenders[name].runtimes[runtime]
        milliseconds(detect, photos, WARM_UP)
        times[name].append(milliseconds(detect, photos, TURN))
    header(runtime, "input", "ms", *(f"speed beside {name}" for name in YOLOS))
    for name, own in times.items():
        size = contenders[name].size
        seen = "{} x {}".format(*size) + ("" if size == YOLO_INPUT else " (not YOLO's)")
        spread = f"{statistics.median(own):.2f} ({min(own):.2f} to {max(own):.2f})"
        row(name, seen, spread, *("" if name in YOLOS else ratio(times[y], own) for y in YOLOS))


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

        settings = [rp.Detector.load(path, device="cpu").settings for path in paths.values()]
        os.environ["OMP_NUM_THREADS"] = str(THREADS)  # `Detector` follows it
        contenders = {
            name: ours(path, own.size, photos)
            for (name, path), own in zip(paths.items(), settings, strict=True)
        }
        classes = len(settings[0].classes)
        contenders |= {name: yolo(stem, classes, photos) for name, stem in YOLOS.items()}
        cv2.setNumThreads(1)  # Its threads would compete with those of the runtimes.
        torch.set_num_threads(THREADS)
        versions = f"onnxruntime {onnxruntime.__version__}, openvino {openvino.__version__}"
        print(f"\n{machine(torch.device('cpu'))}, {versions}, {classes} classes")
        for runtime in contenders["YOLO26n"].runtimes:
            compare(contenders, runtime, photos)


if __name__ == "__main__":
    main()
