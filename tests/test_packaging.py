import itertools
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def test_a_wheel_built_from_the_source_archive_has_the_configs_and_mmcvs_stand_in(tmp_path):
    pytest.importorskip("build")
    source = tmp_path / "source"
    source.mkdir()
    for name in ("pyproject.toml", "setup.py", "MANIFEST.in", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    shutil.copytree(ROOT / "configs", source / "configs")
    unlinked = shutil.ignore_patterns("configs")  # the link that an editable install makes
    shutil.copytree(ROOT / "reppoints_plugin", source / "reppoints_plugin", ignore=unlinked)
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", source], check=True)

    (wheel,) = source.glob("dist/*-py3-none-any.whl")
    names = set(zipfile.ZipFile(wheel).namelist())
    configs = [path.relative_to(ROOT).as_posix() for path in ROOT.glob("configs/*/*.py")]
    assert {f"reppoints_plugin/.mim/{name}" for name in [*configs, "model-index.yml"]} <= names
    assert [name for name in names if name.startswith("mmcv/")] == ["mmcv/_ext.py"]
    tables = ("admitted.yaml", "published.json")
    assert {f"reppoints_plugin/checkpoints/{name}" for name in tables} <= names
    pages = ROOT.glob("reppoints_plugin/evaluation/report/page.*")
    assert {path.relative_to(ROOT).as_posix() for path in pages} <= names


def test_every_dependency_has_a_floor():
    tomllib = pytest.importorskip("tomllib")
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [needs for name, needs in project["optional-dependencies"].items() if name != "dev"]
    for requirement in itertools.chain(project["dependencies"], *extras):
        assert ">=" in requirement or "==" in requirement
