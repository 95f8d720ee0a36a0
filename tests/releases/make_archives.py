"""Make the archives of this folder with the code of earlier releases.

    git worktree add ../6bf5fc7 6bf5fc7
    git worktree add ../796befc 796befc
    python tests/releases/make_archives.py ../6bf5fc7 ../796befc

Each checkout gives COMMIT.tar.xz, with what that release wrote and what it computed:

    run/            a run that Ctrl-C stopped, without its logs and its plot
    model.onnx      the export of run/best.pth
    tiled/best.pth  a model that was trained with --tile, if the release has that flag
    tiled.onnx      its export
    expected.json   detections, scores, the scored images, and the end of an unbroken run

An archive that is committed stays as it is. Add one for each new release.
"""

import itertools
import json
import lzma
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import onnxruntime
import torch
from inputs import EPOCHS, sample_of_weights, unseen_images, write_config, write_set
from torch.optim.optimizer import register_optimizer_step_post_hook

FIRST_RELEASE = "6bf5fc7"
# Checkpoints store the path of their data, so it lies in a place that tells nothing of a machine.
PLACE = Path(tempfile.gettempdir(), "release-data")
SCORE_THR = 0.2


def run(*words, status=0):
    from reppoints_plugin.cli import main

    assert main(list(map(str, words))) == status


def train(folder, *flags, status=0):
    run("train", "small.py", "--data", "data", "--work-dir", folder, *flags, status=status)


def train_until(step, *flags):
    steps = itertools.count(1)

    def press_ctrl_c(*_):
        if next(steps) == step:
            signal.raise_signal(signal.SIGINT)

    with register_optimizer_step_post_hook(press_ctrl_c):
        train("run", *flags, status=130)


def detections(model):
    """What `Detector` finds, with every field that the release gives."""
    from reppoints_plugin import Detector

    detector = Detector.load(model, score_thr=SCORE_THR)
    fields = ("boxes", "scores", "labels", "points", "initial_points", "cells")
    return [
        {field: rounded(getattr(found, field)) for field in fields}
        for found in detector(unseen_images())
    ]


def onnx_runtime_detections(model):
    """What the file itself gives, for a release whose `Detector` took no ONNX file."""
    session, images = onnxruntime.InferenceSession(model), []
    for image in unseen_images():
        outputs = session.run(None, {"image": image})
        found = dict(zip(("boxes", "scores", "labels", "points"), outputs, strict=True))
        kept = found["scores"] > SCORE_THR
        images.append({field: rounded(values[kept]) for field, values in found.items()})
    return images


def rounded(values):
    """Scores to four decimals, and positions to two."""
    return values.astype(float).round(4 if values.ndim == 1 else 2).tolist()


def scores(model, *flags):
    folder = Path(tempfile.mkdtemp(dir="."))
    run("test", model, "--data", "data", "--work-dir", folder, *flags)
    return json.loads((folder / "metrics.json").read_text())


def scores_and_images(checkpoint):
    dump = Path(tempfile.mkdtemp(dir="."), "results.pkl")
    metrics = scores(checkpoint, "--out", dump)
    ids = sorted(result["img_id"] for result in pickle.loads(dump.read_bytes()))
    return dict(metrics=metrics, image_ids=ids)


def record(checkout, commit):
    """Run the release in the current folder, and give the content of expected.json."""
    import reppoints_plugin as rp

    assert Path(rp.__file__).is_relative_to(checkout)
    write_set(Path("data"))
    write_config(Path("small.py"), checkout)
    # Without mosaics, because later releases label them differently. The first release had none.
    flags = ["--epochs", EPOCHS] + ["--cfg-options", "mosaic=0"] * (commit != FIRST_RELEASE)
    train("unbroken", *flags)
    end = torch.load("unbroken/last.pth", weights_only=True)
    # In the middle of the last epoch but one, so that the resumed run also shuffles again.
    train_until(end["meta"]["iter"] - 3 * end["meta"]["iter"] // (2 * EPOCHS), *flags)
    run("export", "run/best.pth", "--out", "model.onnx")

    models = {"run/best.pth": scores_and_images("run/best.pth")}
    models["run/best.pth"]["detections"] = detections("run/best.pth")
    if commit == FIRST_RELEASE:
        models["model.onnx"] = dict(detections=onnx_runtime_detections("model.onnx"))
    else:
        tiled = ("--weights", "run/best.pth", "--tile", 80, "--size", 64, "--epochs", 4)
        train("tiled", *tiled, "--cfg-options", "mosaic=0")
        run("export", "tiled/best.pth", "--out", "tiled.onnx")
        models["tiled/best.pth"] = scores_and_images("tiled/best.pth")
        for name in ("model.onnx", "tiled.onnx"):
            models[name] = dict(metrics=scores(name, "--split", "all"))
        for name, model in models.items():
            model.update(detections=detections(name), score_thr=rp.Detector.load(name).score_thr)

    unbroken = scores_and_images("unbroken/last.pth")
    unbroken["losses"] = [round(row["train/loss"], 5) for row in end["meta"]["history"]]
    unbroken["weights"] = sample_of_weights(end["state_dict"])
    return dict(place=str(PLACE), score_thr=SCORE_THR, models=models, unbroken=unbroken)


def pack(archive):
    """Similar files are neighbours, as xz then stores what they share only once."""
    in_run = [path for path in Path("run").iterdir() if path.is_file() and path.suffix != ".png"]
    others = [*Path().glob("tiled/best.pth"), *sorted(Path().glob("*.onnx")), Path("expected.json")]
    for_floats = dict(id=lzma.FILTER_LZMA2, preset=9 | lzma.PRESET_EXTREME, lc=0, lp=2)
    with (
        lzma.open(archive, "wb", filters=[for_floats]) as packed,
        tarfile.open(fileobj=packed, mode="w") as tar,
    ):
        for path in [*sorted(in_run), *others]:
            entry = tarfile.TarInfo(path.as_posix())  # with no owner and no time
            entry.size = path.stat().st_size
            with path.open("rb") as file:
                tar.addfile(entry, file)


def make_archive(checkout):
    """Start this script again, so that it imports the package from `checkout`."""
    environment = dict(PYTHONPATH=str(checkout), OMP_NUM_THREADS="1", CUDA_VISIBLE_DEVICES="")
    PLACE.mkdir()
    try:
        command = [sys.executable, Path(__file__).resolve(), "--inside", checkout]
        subprocess.run(command, cwd=PLACE, env=os.environ | environment, check=True)
    finally:
        shutil.rmtree(PLACE)


if __name__ == "__main__":
    if sys.argv[1] == "--inside":
        checkout = Path(sys.argv[2])
        git = ["git", "-C", checkout, "rev-parse", "HEAD"]
        commit = subprocess.check_output(git, text=True)[:7]
        Path("expected.json").write_text(json.dumps(record(checkout, commit)))
        pack(Path(__file__).with_name(f"{commit}.tar.xz"))
    else:
        for name in sys.argv[1:]:
            make_archive(Path(name).resolve())
