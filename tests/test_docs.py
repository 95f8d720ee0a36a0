"""Run the commands and programs of the README and of docs/, as they are written.

Each page runs from top to bottom in its own copy of a small project folder. Every config that is
read is first made small and untrained, so that nothing is downloaded and a run takes a second.
"""

import argparse
import json
import re
import runpy
import shlex
import shutil
import socket
import sys
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from unittest.mock import MagicMock

import cv2
import pytest
import torch
from data.exports import CLASSES, TARGETS, targets, write_images
from data.writers import read_split
from helpers import spread
from matplotlib.figure import Figure
from mmengine.config import Config
from PIL import Image

from reppoints_plugin import Detector
from reppoints_plugin.cli import main
from reppoints_plugin.config.loading import load_config
from reppoints_plugin.config.parts import entries, is_from_timm
from reppoints_plugin.data import shapes
from reppoints_plugin.data.formats import FORMATS
from reppoints_plugin.engine import run_folder

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)

# A command or a program is not run if one of these patterns is found in it.
NOT_RUN = {
    r"^pip install ": "It downloads packages.",
    r"^reppoints predict reppoints-moment": "It downloads a published model.",
    r"^reppoints predict \S+ (0 |\"rtsp:)": "It needs a camera. test_streams.py serves its own.",
    r"^make gpu-check": "It needs a GPU. test_gpu_check.py runs the script on a CPU.",
    r"^make format lint typecheck test": "It runs these tests.",
    r"^srun ": "It needs Slurm. engine/test_processes.py trains with Slurm's variables.",
}
NOT_CODE = {"json": "It shows an output file.", "text": "It shows output, or a command's syntax."}


def examples(page):
    """Yield the language and text of each program, and of each single command, on a page."""
    for language, text in BLOCK.findall(page.read_text(encoding="utf-8")):
        if language == "sh":
            for line in text.replace("\\\n", " ").splitlines():
                if shlex.split(line, comments=True):
                    yield language, line.strip()
        else:
            yield language, text


def shrink(config):
    """Give a config one epoch, small images, no pretrained weights and, if it can, few channels."""
    for entry in entries(config._cfg_dict):
        if isinstance(entry.get("scale"), tuple):
            entry["scale"] = (96, 96)
        if "max_epochs" in entry:
            entry["max_epochs"] = 1
        if "num_workers" in entry:
            entry.update(num_workers=0, persistent_workers=False)
    model = config.get("model", {})
    if "num_classes" in model.get("bbox_head", {}):
        model.bbox_head.num_classes = 3  # as in the generated data/coco
    backbone = model.get("backbone", {})
    if "init_cfg" in backbone:
        backbone["init_cfg"] = None
    if is_from_timm(backbone):
        backbone["pretrained"] = False
    if backbone.get("type") == "ResNet":
        backbone.update(depth=18, base_channels=8)
        model.neck.out_channels = 16
        model.bbox_head.update(in_channels=16, feat_channels=16, point_feat_channels=16)
        if "in_channels" in model.neck:
            model.neck.in_channels = [8, 16, 32, 64]
        for entry in entries(model):
            if "num_groups" in entry:
                entry["num_groups"] = 4
    return config


@contextmanager
def small_and_offline(folder):
    """Work in `folder`, with small configs and a small demo. A network connection is a failure."""
    read = Config.fromfile
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.syspath_prepend(folder)
        patch.setattr(Config, "fromfile", lambda *args, **options: shrink(read(*args, **options)))
        patch.setattr(shapes, "write_shapes", partial(shapes.write_shapes, train=4, val=2, test=2))
        patch.setattr(run_folder, "draw_curves", lambda history: Figure((1, 1)))
        # For each run, mmengine collects garbage twice and asks the compiler for its version.
        patch.setattr("gc.collect", lambda: 0)
        patch.setattr("mmengine.runner.runner.collect_env", dict)
        patch.setattr(socket.socket, "connect", lambda *args: pytest.fail("The network was used."))
        # MLflow brings about thirty packages, so a stand-in records what it would be sent.
        patch.setitem(sys.modules, "mlflow", MagicMock())
        yield patch


def write_datasets():
    """Write my_data/ in COCO's format, and the same images as data/coco/ and as yolo_data/."""
    shapes.write_shapes(Path("generated"), size=96)
    shutil.copytree("generated", "my_data", ignore=shutil.ignore_patterns(".*"))
    shutil.rmtree("generated")
    for folder in ("data/coco/annotations", "yolo_data/labels"):
        Path(folder).mkdir(parents=True)
    shutil.copytree("my_data/images", "yolo_data/images")
    names = ["fish", "shark", "turtle"]
    Path("yolo_data/classes.txt").write_text("\n".join(names))
    for split in ("train", "val", "test"):
        path = Path(f"my_data/annotations/{split}.json")
        labels = json.loads(path.read_text())
        index_of = {category["id"]: index for index, category in enumerate(labels["categories"])}
        for category, name in zip(labels["categories"], names, strict=True):
            category["name"] = name
        path.write_text(json.dumps(labels))
        shutil.copy(path, f"data/coco/annotations/instances_{split}2017.json")
        shutil.copytree("my_data/images", f"data/coco/{split}2017")
        for image in labels["images"]:
            lines = []
            for label in labels["annotations"]:
                if label["image_id"] == image["id"]:
                    x, y, w, h = label["bbox"]
                    width, height = image["width"], image["height"]
                    box = (x + w / 2) / width, (y + h / 2) / height, w / width, h / height
                    lines.append(" ".join(map(str, [index_of[label["category_id"]], *box])))
            name = Path(image["file_name"]).with_suffix(".txt").name
            Path("yolo_data/labels", name).write_text("\n".join(lines))
    shapes.write_shapes(Path("ships"), size=96, oriented=True)


def write_photos():
    """Write photos/, photo.jpg and clip.mp4, from images that are in no dataset."""
    shapes.write_shapes(Path("generated"), seed=1, size=96)
    Path("photos").mkdir()
    video = cv2.VideoWriter("clip.mp4", cv2.VideoWriter.fourcc(*"mp4v"), 10, (96, 96))
    for index, path in enumerate(sorted(Path("generated/images").glob("[!.]*"))[:2]):
        Image.open(path).save(f"photos/{index}.jpg")
        for _ in range(3):
            video.write(cv2.resize(cv2.imread(str(path)), (96, 96)))
    video.release()
    shutil.copy("photos/0.jpg", "photo.jpg")
    shutil.rmtree("generated")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A folder with the data, the photos and the trained model that the pages refer to."""
    folder = tmp_path_factory.mktemp("project")
    with small_and_offline(folder):
        write_datasets()
        write_photos()
        assert main(["train", "reppoints-tiny_r18", "--data", "my_data", "--work-dir", "run"]) == 0
        # After one step the model finds nothing. Give it weights that find something.
        model = Detector.load("run/best.pth", device="cpu").model
        spread(model.bbox_head)
        checkpoint = torch.load("run/best.pth", weights_only=True)
        checkpoint["state_dict"] = model.state_dict()
        checkpoint["meta"]["score_thr"] = 0.3
        torch.save(checkpoint, "run/best.pth")
    return folder


class ArgumentsAccepted(Exception):
    """Stops a benchmark once it has read its arguments."""


def run_command(line, patch):
    words = shlex.split(line.removeprefix("unshare -n "), comments=True)  # already offline
    if words[0] == "torchrun":  # engine/test_processes.py covers several processes
        words = ["python", *words[words.index("tools/train.py") :]]
    if words[0] == "reppoints":
        try:
            assert main(words[1:]) == 0
        except SystemExit as stop:
            assert stop.code == 0 and "--help" in words
    elif words[0] == "python" and words[1].startswith("tools/"):
        patch.setattr(sys, "argv", words[1:])
        with pytest.raises(SystemExit, match=r"^0$"):
            runpy.run_path(str(ROOT / words[1]), run_name="__main__")
    elif words[0] == "python" and words[1].startswith("benchmarks/"):
        check_benchmark_arguments(words[1:])
    else:
        pytest.fail(f"Cannot run `{line}`. If it must not run, give the reason in NOT_RUN.")


def check_benchmark_arguments(words):
    """A benchmark needs real data or minutes of timing, so it only has to accept its arguments."""
    parse = argparse.ArgumentParser.parse_args

    def parse_and_stop(parser):
        parse(parser, words[1:])
        raise ArgumentsAccepted

    with pytest.MonkeyPatch.context() as patch, pytest.raises(ArgumentsAccepted):
        patch.syspath_prepend(ROOT / "benchmarks")
        patch.setattr(argparse.ArgumentParser, "parse_args", parse_and_stop)
        runpy.run_path(str(ROOT / words[0]), run_name="__main__")


def run_program(text, page_text, variables):
    """Run a program. If it starts with a file name, save it, and train it if it is a config."""
    named = re.match(r"# (\w+\.py)\n", text)
    if not named:
        exec(text, variables)
        return
    Path(named[1]).write_text(text)
    if "_base_" not in text:
        import_module(Path(named[1]).stem)
    elif f"reppoints train {named[1]}" not in page_text:
        data = "ships" if "RandomRotate" in text else "my_data"
        assert main(["train", named[1], "--data", data]) == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_example_of_a_page_runs(page, project, tmp_path):
    page_text = page.read_text(encoding="utf-8")
    folder = shutil.copytree(project, tmp_path / "project")
    if re.search(r"--work-dir run\b", page_text):  # the page trains its own
        shutil.rmtree(folder / "run")
    variables = {}
    with small_and_offline(folder) as patch:
        for language, text in examples(page):
            if language in NOT_CODE or any(re.search(pattern, text) for pattern in NOT_RUN):
                continue
            print(f"\n>>> {text}")
            if language == "sh":
                run_command(text, patch)
            elif language == "python":
                run_program(text, page_text, variables)
            else:
                pytest.fail(f"Cannot run a block marked {language!r}:\n{text}")
        if page.name in CHECKS:
            CHECKS[page.name](variables, patch)


def resolved(run):
    return load_config(Path(run, "resolved_config.py"))


def check_own_data(variables, patch):
    assert variables["report"].size == (640, 640)
    assert resolved("second").train_dataloader.dataset.pipeline[2].type == "PhotoMetricDistortion"


def check_labelling(variables, patch):
    assert Path("batch1/labels/train/0.txt").read_text()
    (batch,) = resolved("round2").train_dataloader.dataset.more_labels
    assert "batch1" in batch.ann_file


def check_recipes(variables, patch):
    assert len(variables["scores"]) == 5
    sets = [
        torch.load(f"fold{n}/last.pth", weights_only=True)["meta"]["trained_on"] for n in (0, 1)
    ]
    assert sets[0] != sets[1]
    assert resolved("work_dirs/balanced").train_dataloader.dataset.type == "ClassBalancedDataset"
    assert (variables["tracked"].tracker_id >= 0).any()
    logged = sys.modules["mlflow"].log_metrics.call_args_list
    assert "coco/bbox_mAP" in {name for call in logged for name in call.args[0]}
    assert list(Path("work_dirs/logged").rglob("events.out.tfevents.*"))
    assert resolved("no_gradient").model.bbox_head.gradient_mul == 0
    assert json.loads(Path("no_initial_loss/metrics.json").read_text())["val/loss_pts_init"] == 0


def check_extend(variables, patch):
    def model(name):
        return Detector.load(f"work_dirs/{name}/last.pth", f"{name}.py", device="cpu").model

    pipeline = resolved("work_dirs/my_transform").train_dataloader.dataset.pipeline
    assert pipeline[2].type == "PhotoMetricDistortion"
    assert model("my_assigner").bbox_head.criterion.refine_stage.assigner.max_strides == 8
    assert model("my_backbone").backbone.model_name.startswith("regnety")
    assert type(model("my_mmdet_backbone").backbone).__name__ == "MobileNetV2"
    assert model("my_own_backbone").bbox_head.point_strides == (8, 16, 32, 64, 128)
    assert model("my_converter").bbox_head.transform_method == "trimmed"
    assert type(model("my_loss").bbox_head.criterion.loss_refine).__name__ == "BalancedL1Loss"

    patch.setitem(FORMATS, "csv", import_module("box_table"))
    rows = [(name, CLASSES[label], *box) for name, own in TARGETS.items() for label, box in own]
    write_images(Path("table/images"))
    Path("table/valid.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    found = targets(read_split(Path("table"), "val", CLASSES))
    assert {name: sorted(own) for name, own in found.items()} == {
        name: sorted(own) for name, own in TARGETS.items() if own
    }


CHECKS = {
    "own-data.md": check_own_data,
    "labelling.md": check_labelling,
    "recipes.md": check_recipes,
    "extend.md": check_extend,
}


def test_every_reason_not_to_run_an_example_is_still_needed():
    found = [example for page in PAGES for example in examples(page)]
    for pattern in NOT_RUN:
        assert any(re.search(pattern, text) for _, text in found), pattern


def anchors(page):
    """The names that GitHub gives the headings of a page."""
    text = BLOCK.sub("", page.read_text(encoding="utf-8"))
    headings = re.findall(r"^#+ (.*)$", text, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    text = BLOCK.sub("", page.read_text(encoding="utf-8"))
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"
