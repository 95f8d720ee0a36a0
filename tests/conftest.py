import os
from pathlib import Path

import pytest

import reppoints_plugin  # noqa: F401 - before mmengine, so that workers take turns at yapf's cache


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep the image checks' cache out of the user's home, and Hugging Face's where it is."""
    with pytest.MonkeyPatch.context() as patch:
        cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
        patch.setenv("HF_HOME", os.environ.get("HF_HOME", str(cache / "huggingface")))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def real_data():
    """The folder that holds bccd/, aquarium/ and coco/."""
    if "REPPOINTS_TEST_DATA" not in os.environ:
        pytest.skip("REPPOINTS_TEST_DATA is not set")
    return Path(os.environ["REPPOINTS_TEST_DATA"])


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """A generated set of 8, 5 and 3 small images."""
    from reppoints_plugin.data.shapes import write_shapes

    root = tmp_path_factory.mktemp("shapes")
    write_shapes(root, train=8, val=5, test=3, size=96)
    return root


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """A very small untrained model whose points are spread out and whose scores pass 0.3."""
    from helpers import untrained_checkpoint

    return untrained_checkpoint(tmp_path_factory.mktemp("checkpoint") / "model.pth")


@pytest.fixture(scope="session")
def finished_run(shapes, tmp_path_factory):
    """The folder of an unbroken two-epoch run of the micro model. Tests must not change it."""
    from helpers import train_command

    from reppoints_plugin.cli import main

    folder = tmp_path_factory.mktemp("run")
    assert main(train_command(shapes, folder)) == 0
    return folder
