import pytest

from reppoints_plugin.config.loading import load_config, shipped_configs
from reppoints_plugin.config.size import input_size, set_size
from reppoints_plugin.errors import UserError
from reppoints_plugin.settings import as_size


def resized(steps, size):
    config = load_config("reppoints-v1-tiny_r18", dict(train_pipeline=steps))
    set_size(config, size)
    return config.train_dataloader.dataset.pipeline


@pytest.mark.parametrize("name", shipped_configs())
def test_one_size_reaches_every_loader_of_a_shipped_config(name):
    config = load_config(name)
    set_size(config, (480, 640))
    assert input_size(config) == input_size(config, "val") == (640, 480)
    # Multi-scale training has short sides from 0.6 to 1.2 times the test size's.
    expected = [(640, 288), (640, 576)] if "ms-2x" in name else (640, 480)
    if name.endswith(("dinov2-s", "nano", "small")):  # they train on a window of 0.8 times the size
        expected = (512, 384)
    assert [s.scale for s in config.train_dataloader.dataset.pipeline if "scale" in s] == [expected]


def test_crops_and_padding_after_a_resize_keep_their_proportion():
    steps = [
        dict(type="RandomCrop", crop_size=(900, 700)),  # in pixels of the original image
        dict(type="RandomResize", scale=(832, 832), ratio_range=(0.5, 2.0)),
        dict(type="RandomCrop", crop_size=(416, 416)),
        dict(type="RandomCrop", crop_size=(1, 1), crop_type="relative"),
        dict(type="Pad", size=(416, 416)),
    ]
    sizes = [s.get("scale") or s.get("crop_size") or s.size for s in resized(steps, 208)]
    assert sizes == [(900, 700), (416, 416), (208, 208), (1, 1), (208, 208)]


def test_a_lone_resize_takes_the_size_whatever_it_had():
    assert resized([dict(type="Resize", scale=300)], 512)[0].scale == (512, 512)


@pytest.mark.parametrize("size", [0, 31, 10**6, 1.5, "512", (64, 64, 64), ()])
def test_what_is_no_size_is_refused(size):
    with pytest.raises(UserError, match="The size cannot be"):
        as_size(size)
