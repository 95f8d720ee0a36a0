import pytest

from reppoints_plugin.config.augmentation import describe_augmentation, mosaic_share
from reppoints_plugin.config.loading import load_config
from reppoints_plugin.errors import UserError


@pytest.mark.parametrize(
    ("name", "options", "share"),
    [
        ("reppoints-tiny_r18", {}, 0.5),
        ("reppoints-tiny_r18", dict(mosaic=0), 0),
        ("reppoints-tiny_r18", dict(tile=640), 0),
        ("reppoints-tiny_r18", {"train_pipeline.2.type": "CachedMosaic"}, 0),
        ("reppoints-moment_r50_fpn_1x_coco", {}, 0),
    ],
)
def test_mosaics_are_made_unless_of_tiles_or_of_mosaics(name, options, share):
    config = load_config(name, options)
    assert mosaic_share(config) == share
    assert (", mosaic" in describe_augmentation(config)) == bool(share)


@pytest.mark.parametrize("share", [50, -0.1, "half"])
def test_a_share_outside_0_to_1_is_refused(share):
    with pytest.raises(UserError, match="from 0 to 1"):
        mosaic_share(dict(mosaic=share))
