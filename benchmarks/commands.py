"""Time the commands and the Python calls as users run them: in a new process, start-up included.

commands  Each on a generated set of the usual size, and on one of ten times that.
mmdet     `reppoints predict` beside mmdet's `DetInferencer`, with the same weights and threshold.
onnx      From the start of `reppoints predict` with an ONNX file to its first result.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from reppoints_plugin.data.shapes import write_shapes

REPPOINTS = ["-c", "import sys; from reppoints_plugin.cli import main; sys.exit(main())"]
TRAINED = "reppoints-demo_shapes"
PEER = "reppoints-v1-tiny_r18_adamw"  # the tiny model whose weights mmdet's own head takes too
MMDET_CONFIG = "reppoints/reppoints-moment_r50_fpn-gn_head-gn_1x_coco.py"
SCORE_THR, DETECTIONS = 0.3, 15

# `{data}` is a data set, `{best}` a checkpoint and `{out}` a new folder.
COMMANDS = [
    "check {data} --out {out}",
    f"train {TRAINED} --data {{data}} --epochs 1 --work-dir {{out}}",
    "test {best} --data {data} --work-dir {out}",
    "predict {best} {data}/images --out {out}",
    "predict {onnx} {data}/images --out {out} --format yolo",
]
CALLS = [
    f"rp.train('{TRAINED}', data='{{data}}', epochs=1, work_dir='{{out}}')",
    "rp.evaluate('{best}', data='{data}', work_dir='{out}')",
    "[found.draw() for found in rp.Detector.load('{best}').stream(glob('{data}/images/*'))]",
]
INFERENCER = """
import sys
from mmdet.apis import DetInferencer
config, weights, photos, out, pictures = sys.argv[1:]
inferencer = DetInferencer(config, weights, device="cpu", palette="random", show_progress=False)
drawing = dict(draw_pred=pictures == "True", no_save_vis=pictures != "True")
inferencer(photos, out_dir=out, no_save_pred=False, **drawing)
"""


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s ({self.cpu_seconds:.1f})"


def run(*words: object, python: str = sys.executable) -> Cost:
    """Run Python to its end. Its CPU time includes that of its workers."""
    before, start = os.times(), time.perf_counter()
    done = subprocess.run([python, *map(str, words)], capture_output=True, text=True)
    seconds, after = time.perf_counter() - start, os.times()
    if done.returncode:
        sys.exit(f"{words} failed:\n{done.stdout}{done.stderr}")
    user, system = (after[field] - before[field] for field in (2, 3))
    return Cost(seconds, user + system)


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def header(*cells: object) -> None:
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def time_commands(folder: Path, usual: int) -> None:
    """The commands that take no data run once, and leave the model that the others use."""
    demo, onnx = folder / "demo", folder / "demo.onnx"
    header("seconds (of CPU)", f"{usual} images", f"{10 * usual} images")
    row("`configs`", run(*REPPOINTS, "configs"), "")
    row("`demo --epochs 1`", run(*REPPOINTS, "demo", "--epochs", 1, "--work-dir", demo), "")
    row("`export`", run(*REPPOINTS, "export", demo / "best.pth", "--out", onnx), "")

    sets = [folder / "usual", folder / "large"]
    for data, count in zip(sets, (usual, 10 * usual), strict=True):
        write_shapes(data, train=count * 6 // 10, val=count // 5, test=count // 5)
    for template in COMMANDS + CALLS:
        costs = []
        for data in sets:
            out = tempfile.mkdtemp(dir=folder)
            paths = dict(data=data, out=out, best=demo / "best.pth", onnx=onnx)
            if template in CALLS:
                call = template.format(**paths)
                costs.append(
                    run("-c", f"import reppoints_plugin as rp, glob; glob = glob.glob; {call}")
                )
            else:
                costs.append(run(*REPPOINTS, *(word.format(**paths) for word in template.split())))
        row(f"`{template}`", *costs)


def write_photos(folder: Path, count: int) -> Path:
    """JPEG files of 640 x 480: ten scenes, over and over."""
    write_shapes(folder / "scenes", train=10, val=0, test=0, size=640)
    scenes = sorted((folder / "scenes" / "images").glob("*.png"))
    (folder / "photos").mkdir()
    for number in range(count):
        path = folder / "photos" / f"{number:04}.jpg"
        if number < len(scenes):
            Image.open(scenes[number]).resize((640, 480)).save(path, quality=90)
        else:
            shutil.copyfile(path.with_stem(f"{number % len(scenes):04}"), path)
    return folder / "photos"


def write_models(folder: Path, photo: Path, size: int) -> tuple[Path, Path]:
    """An untrained checkpoint that finds as much as a trained one, and mmdet's config of it."""
    import mmdet
    import torch
    from mmengine.config import Config
    from mmengine.logging import MMLogger
    from mmengine.registry import init_default_scope

    from reppoints_plugin import Detector
    from reppoints_plugin.checkpoints.files import model_meta, write_checkpoint
    from reppoints_plugin.config.loading import load_config
    from reppoints_plugin.config.settings import settings_of
    from reppoints_plugin.config.size import set_size
    from reppoints_plugin.registry import MODELS

    shared = {"model.bbox_head.num_classes": 3, "model.test_cfg.score_thr": SCORE_THR}
    ours = load_config(PEER, shared | {"model.backbone.init_cfg": None})
    set_size(ours, size)
    MMLogger.get_instance("commands", log_level="ERROR")
    init_default_scope("mmdet")
    torch.manual_seed(0)
    model = MODELS.build(ours.model)
    model.init_weights()
    head = model.bbox_head
    torch.nn.init.normal_(head.reppoints_pts_init_out.bias, std=1.5)  # The points spread,
    torch.nn.init.normal_(head.reppoints_cls_out.weight, std=0.1)  # and so do the scores.
    meta = model_meta(ours, settings_of(ours, "abc"))
    checkpoint = folder / "model.pth"
    write_checkpoint(checkpoint, dict(state_dict=model.state_dict(), meta=meta))
    scores = Detector.load(checkpoint, device="cpu")(photo, score_thr=0).scores
    last = float(scores[DETECTIONS - 1 : DETECTIONS + 1].mean())  # so that no score is a tie
    wanted, found = torch.tensor([SCORE_THR, last]).logit()
    head.reppoints_cls_out.bias.data += wanted - found
    write_checkpoint(checkpoint, dict(state_dict=model.state_dict(), meta=meta))

    theirs = Config.fromfile(Path(mmdet.__file__).parent / ".mim" / "configs" / MMDET_CONFIG)
    theirs.merge_from_dict(shared)
    theirs.model.backbone.update(depth=18, init_cfg=None)
    theirs.model.neck.update(in_channels=[64, 128, 256, 512], out_channels=64)
    theirs.model.bbox_head.update(in_channels=64, feat_channels=64, point_feat_channels=64)
    (resize,) = (step for step in theirs.test_dataloader.dataset.pipeline if step.type == "Resize")
    resize.scale = (size, size)
    theirs.dump(folder / "mmdet_config.py")
    return checkpoint, folder / "mmdet_config.py"


def time_mmdet(checkpoint: Path, config: Path, photos: Path, python: str) -> None:
    """Both write their detections as JSON. The counts show that they did the same work."""
    header("seconds (of CPU)", "DetInferencer", "reppoints predict", "ratio", "detections of each")
    for pictures in (True, False):
        their_out, our_out = (Path(tempfile.mkdtemp(dir=photos.parent)) for _ in range(2))
        theirs = run(
            "-c", INFERENCER, config, checkpoint, photos, their_out, pictures, python=python
        )
        flags = ["--device", "cpu", "--out", our_out] + ([] if pictures else ["--no-pictures"])
        ours = run(*REPPOINTS, "predict", checkpoint, photos, *flags, python=python)
        files = (their_out / "preds").iterdir()
        their_count = sum(len(json.loads(file.read_bytes())["scores"]) for file in files)
        records = json.loads((our_out / "predictions.json").read_bytes())
        our_count = sum(len(record["detections"]) for record in records)
        name = f"{len(records)} images, {'with' if pictures else 'without'} pictures"
        ratio = f"{theirs.seconds / ours.seconds:.2f}x"
        row(name, theirs, ours, ratio, f"{their_count}, {our_count}")


def time_onnx(checkpoint: Path, photo: Path) -> None:
    """The whole command on one photo, with its picture: the median of five runs."""
    onnx, out = checkpoint.with_suffix(".onnx"), checkpoint.with_name("first")
    run(*REPPOINTS, "export", checkpoint, "--out", onnx)
    header("seconds (of CPU)", "first result")
    for model, runs in ((onnx, 5), (checkpoint, 1)):
        costs = sorted(run(*REPPOINTS, "predict", model, photo, "--out", out) for _ in range(runs))
        row(f"`predict {model.name}`", costs[runs // 2])


def main() -> None:
    """Print the tables."""
    parts = ["commands", "mmdet", "onnx"]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--parts", nargs="+", choices=parts, default=parts)
    add("--usual", type=int, default=50, help="images in the usual set")
    add("--images", type=int, default=1000, help="images in the comparison with mmdet")
    add("--size", type=int, default=416, help="the input size of the parts mmdet and onnx")
    add(
        "--python",
        default=sys.executable,
        help="runs both sides of the comparison; without compiled mmcv, mmdet borrows our kernels",
    )
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["XDG_CACHE_HOME"] = name  # so that images are checked as on a first run
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
        os.environ["PYTHONPATH"] = str(Path(__file__).resolve().parents[1])
        if "commands" in args.parts:
            time_commands(folder, args.usual)
        if {"mmdet", "onnx"} & set(args.parts):
            photos = write_photos(folder, args.images)
            checkpoint, config = write_models(folder, photos / "0000.jpg", args.size)
        if "mmdet" in args.parts:
            time_mmdet(checkpoint, config, photos, args.python)
        if "onnx" in args.parts:
            time_onnx(checkpoint, photos / "0000.jpg")


if __name__ == "__main__":
    main()
