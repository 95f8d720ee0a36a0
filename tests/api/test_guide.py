"""The examples of docs/python.md, as they are written."""

import re
import shutil
from pathlib import Path

from helpers import MICRO
from matplotlib.figure import Figure

from reppoints_plugin.config import loading
from reppoints_plugin.data.shapes import write_shapes
from reppoints_plugin.engine import run_folder


def test_the_examples_of_the_python_page_run(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "python.md").read_text(encoding="utf-8")
    # The name stands for the micro model, which needs no download.
    monkeypatch.setattr(loading, "shipped_configs", lambda: {"reppoints-tiny_r18": MICRO})
    monkeypatch.setattr(run_folder, "draw_curves", lambda history: Figure((1, 1)))  # 28 times
    monkeypatch.chdir(tmp_path)
    write_shapes(Path("my_data"), train=1, val=1, test=1, size=96)
    shutil.copy(min(Path("my_data", "images").glob("[!.]*")), "photo.jpg")
    names = {}
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(example, names)
    assert len(names["run"].history) == 24
    assert names["report"].size == (512, 512)
    assert "PhotoMetricDistortion" in Path("coloured", "resolved_config.py").read_text()
    assert "already holds a run" in names["refusal"]
