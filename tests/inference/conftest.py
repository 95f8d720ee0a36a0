from copy import deepcopy

import numpy as np
import pytest
import torch
from helpers import untrained_checkpoint
from PIL import ExifTags, Image

from reppoints_plugin import Detector
from reppoints_plugin.checkpoints.loading import load_model
from reppoints_plugin.inference.torch_backend import TorchBackend


@pytest.fixture(scope="session")
def _loaded(checkpoint):
    return load_model(checkpoint, device="cpu")


@pytest.fixture
def loaded(_loaded):
    """The small model, to change at will."""
    return deepcopy(_loaded)


@pytest.fixture
def oriented(tmp_path):
    """The small model with the oriented converter, loaded from its checkpoint alone."""
    return load_model(untrained_checkpoint(tmp_path / "oriented.pth", oriented=True), device="cpu")


@pytest.fixture
def make_detector(_loaded):
    return lambda score_thr=0.05, tta=False, **options: Detector(
        TorchBackend(deepcopy(_loaded), tta), score_thr, **options
    )


@pytest.fixture
def photo():
    """Makes RGB arrays of coloured patches, with no symmetry."""

    def make(width, height, seed=0):
        patches = np.random.default_rng(seed).integers(0, 256, (6, 7, 3), dtype=np.uint8)
        return np.array(Image.fromarray(patches).resize((width, height), Image.Resampling.BICUBIC))

    return make


@pytest.fixture
def save_on_its_side():
    """Saves an upright array as a camera does: on its side, with an EXIF tag that turns it back."""

    def save(upright, path):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = 6
        Image.fromarray(np.rot90(upright)).save(path, exif=exif)
        return path

    return save


@pytest.fixture
def assert_points_give_boxes():
    def check(head, points, boxes, width, height):
        assert len(boxes) > 0
        converted = head.to_boxes(torch.tensor(np.array(points), dtype=torch.float32)).detach()
        np.testing.assert_allclose(converted.numpy().clip(0, [width, height] * 2), boxes, atol=0.05)

    return check
