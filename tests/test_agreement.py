"""A checkpoint, its ONNX export and two processes score the same images, with the same AP."""

import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from releases.inputs import CLASSES, COLOURS, write_config

import reppoints_plugin as rp
from reppoints_plugin.cli import main

pytest.importorskip("onnxruntime")

ROOT = Path(__file__).parents[1]
CELL = 24  # an image is a grid of cells, with at most one object in each
SMALL, LARGE, TILE = 96, 288, 256  # sides in pixels
TOLERANCE = 0.003


def write_set(root, side, counts, seed):
    """Write one COCO file, with an image for each count of objects."""
    (root / "images").mkdir(parents=True)
    generator, images, annotations = np.random.default_rng(seed), [], []
    for number, count in enumerate(counts, start=1):
        # Grey patches make every image unlike the others, so that none counts as a duplicate.
        patches = generator.integers(40, 170, (side // 32, side // 32, 1), dtype=np.uint8)
        pixels = patches.repeat(32, axis=0).repeat(32, axis=1).repeat(3, axis=2)
        for cell in generator.permutation((side // CELL) ** 2)[:count].tolist():
            row, column = divmod(cell, side // CELL)
            width, height = generator.integers(16, 22, 2).tolist()
            x, y, label = column * CELL + 1, row * CELL + 1, int(generator.integers(2))
            pixels[y : y + height, x : x + width] = COLOURS[label]
            fields = dict(image_id=number, category_id=label + 1, bbox=[x, y, width, height])
            annotations.append(dict(fields, id=len(annotations) + 1))
        Image.fromarray(pixels).save(root / "images" / f"{number}.png")
        images.append(dict(id=number, file_name=f"{number}.png", width=side, height=side))
    categories = [dict(id=label + 1, name=name) for label, name in enumerate(CLASSES)]
    labels = dict(images=images, annotations=annotations, categories=categories)
    (root / "annotations.json").write_text(json.dumps(labels))
    return root


def train(folder, data, options, **flags):
    config = write_config(folder / "small.py", ROOT)
    flags |= dict(work_dir=folder / "run", cfg_options=dict(options, mosaic=0), device="cpu")
    return rp.train(config, data, **flags).best


def export(checkpoint):
    path = checkpoint.with_name("model.onnx")
    assert main(["export", str(checkpoint), "--out", str(path), "--size", str(LARGE)]) == 0
    return path


@pytest.fixture(scope="module")
def sparse_models(tmp_path_factory):
    """A checkpoint and its export. It learned from small images with few objects, which is fast."""
    folder = tmp_path_factory.mktemp("sparse")
    data = write_set(folder / "data", SMALL, [8, 14] * 15, seed=0)
    checkpoint = train(folder, data, {}, size=SMALL, epochs=20)
    return checkpoint, export(checkpoint)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """A set with no validation split. Every second image has 130 objects."""
    return write_set(tmp_path_factory.mktemp("data"), LARGE, [130, 60] * 12, seed=1)


@pytest.fixture(scope="module")
def models(sparse_models, data, tmp_path_factory):
    """A checkpoint that went on to train on `data`, and its export."""
    folder, gentle = tmp_path_factory.mktemp("models"), {"optim_wrapper.optimizer.lr": 0.001}
    checkpoint = train(folder, data, gentle, size=LARGE, epochs=1, weights=sparse_models[0])
    return checkpoint, export(checkpoint)


def in_one_process(arguments):
    assert main(["test", *arguments]) == 0


def in_two_processes(arguments):
    launch = ["--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", *launch, "--local-addr=127.0.0.1"]
    result = subprocess.run(
        [*torchrun, ROOT / "tools" / "test.py", *arguments],
        env=os.environ | dict(CUDA_VISIBLE_DEVICES="", OMP_NUM_THREADS="1"),
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr


def score(model, data, folder, tile, run=in_one_process):
    """Give the AP, and the number of detections in each image by its id."""
    words = [model, "--data", data, "--work-dir", folder, "--size", LARGE, "--device", "cpu"]
    run(list(map(str, words + (["--tile", tile] if tile else []))))
    ids = [row["image_id"] for row in json.loads((folder / "predictions.json").read_text())]
    ap = json.loads((folder / "metrics.json").read_text())["coco/bbox_mAP"]
    return ap, Counter(ids)


@pytest.mark.parametrize("tile", [None, TILE], ids=["whole", "tiled"])
@pytest.mark.parametrize("other", ["export", "two processes"])
def test_scores_agree_on_an_automatic_split(models, data, tmp_path, other, tile):
    checkpoint, exported = models
    ap, counts = score(checkpoint, data, tmp_path / "checkpoint", tile)
    assert ap > 0.3
    assert 2 < len(counts) < 12  # a part of the 24 images
    assert max(counts.values()) >= 130

    model, run = (exported, in_one_process) if other == "export" else (checkpoint, in_two_processes)
    other_ap, other_counts = score(model, data, tmp_path / "other", tile, run)
    assert other_counts.keys() == counts.keys()
    assert other_ap == pytest.approx(ap, abs=TOLERANCE)


@pytest.mark.parametrize("tile", [None, TILE], ids=["whole", "tiled"])
def test_scores_agree_on_images_more_crowded_than_in_training(sparse_models, tmp_path, tile):
    crowded = write_set(tmp_path / "crowded", LARGE, [140] * 7, seed=2)
    checkpoint, exported = sparse_models
    ap, counts = score(checkpoint, crowded, tmp_path / "checkpoint", tile)
    onnx_ap, onnx_counts = score(exported, crowded, tmp_path / "export", tile)
    assert ap > 0.3
    assert sorted(counts) == sorted(onnx_counts) == [1, 2, 3, 4, 5, 6, 7]
    assert min(*counts.values(), *onnx_counts.values()) > 100
    assert onnx_ap == pytest.approx(ap, abs=TOLERANCE)
