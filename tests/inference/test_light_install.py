"""The packages that docs/deployment.md lists for a device are those that an ONNX file needs."""

import re
import subprocess
import sys
from importlib.metadata import packages_distributions, requires
from pathlib import Path

import cv2
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from PIL import Image

import reppoints_plugin as rp

pytest.importorskip("onnxruntime")

PAGE = Path(__file__).parents[2] / "docs" / "deployment.md"
# With None in `sys.modules`, Python treats a module as not installed.
PROGRAM = """
import sys
sys.modules.update(dict.fromkeys(sys.argv[1:]))
import reppoints_plugin as rp
from reppoints_plugin.cli import main
assert len(rp.Detector.load("model.onnx")("photo.jpg")) > 0
for number, flags in enumerate(["photo.jpg --format coco --tile 64", "clip.avi --trace"]):
    assert main(["predict", "model.onnx", *flags.split(), "--out", f"out{number}"]) == 0
assert main(["train", "reppoints-nano", "--cfg-options", "seed=1"]) == 2
print(*(name for name, module in sys.modules.items() if module))
"""


def with_dependencies(names):
    found = {canonicalize_name(name) for name in names}
    for name in names:
        needs = map(Requirement, requires(name) or ())
        needed = [n.name for n in needs if not n.marker or n.marker.evaluate({"extra": ""})]
        found |= with_dependencies(needed)
    return found


def test_predicting_needs_every_listed_package_and_no_other(checkpoint, photo, tmp_path):
    (line,) = re.findall(r"pip install (.*)\npip install --no-deps", PAGE.read_text("utf-8"))
    listed = line.replace("-headless", "").split()  # the same module, without its windows
    allowed = with_dependencies(listed) | {"reppoints-plugin"}
    assert not allowed & {"torch", "mmengine", "mmdet", "mmcv-lite"}
    owners = {
        module: set(map(canonicalize_name, names))
        for module, names in packages_distributions().items()
    }
    absent = [module for module, names in owners.items() if not names & allowed]

    rp.export(checkpoint, tmp_path / "model.onnx")
    Image.fromarray(photo(200, 96)).save(tmp_path / "photo.jpg")
    video = cv2.VideoWriter(
        str(tmp_path / "clip.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 5, (96, 64)
    )
    video.write(photo(96, 64))
    video.release()
    command = [sys.executable, "-c", PROGRAM, *absent]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "needs the package mmengine" in done.stderr
    used = {name for module in done.stdout.split() for name in owners.get(module, ())}
    assert set(listed) - used == {"matplotlib", "requests"}  # for a font file, and for downloads
