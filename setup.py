"""The parts of the build that pyproject.toml cannot state."""

import shutil
from pathlib import Path

from setuptools import find_packages, setup
from setuptools.command.build_py import build_py

SHIPPED_CONFIGS = Path("reppoints_plugin", ".mim", "configs")


class BuildWithConfigs(build_py):
    """Put configs/ where mmengine looks for `reppoints_plugin::` bases."""

    def run(self) -> None:
        super().run()
        if self.editable_mode:
            SHIPPED_CONFIGS.unlink(missing_ok=True)
            SHIPPED_CONFIGS.symlink_to(Path("..", "..", "configs"), target_is_directory=True)
        else:
            target = self.build_lib / SHIPPED_CONFIGS
            shutil.rmtree(target, ignore_errors=True)
            shutil.copytree("configs", target, ignore=shutil.ignore_patterns("__pycache__"))


setup(
    # The `mmcv` entry adds one file, mmcv/_ext.py, to the folder that mmcv-lite installs.
    packages=[*find_packages(include=["reppoints_plugin*"]), "mmcv"],
    package_dir={"mmcv": "reppoints_plugin/_mmcv"},
    package_data={
        "reppoints_plugin": [".mim/model-index.yml", "py.typed", "evaluation/report/page.*"],
        "reppoints_plugin.checkpoints": ["admitted.yaml", "published.json"],
    },
    include_package_data=False,
    cmdclass={"build_py": BuildWithConfigs},
)
