import pytest

from reppoints_plugin.config.augmentation import (
    choose_flips,
    describe_augmentation,
    mirrored_pair,
    mosaic_share,
)
from reppoints_plugin.config.loading import load_config
from reppoints_plugin.config.parts import entries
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


HANDS = ("left_hand", "face", "right_hand")


@pytest.mark.parametrize(
    "pair",
    [
        ("left", "right"),
        ("Turn Left", "turn_right"),
        ("keepLeft", "keepRight"),
        ("leftarrow", "rightarrow"),
        ("eye-L", "eye-R"),
        ("左转", "右转"),
    ],
)
def test_names_that_differ_by_left_and_right_are_a_pair(pair):
    assert mirrored_pair(["stop", *pair[::-1]]) == pair


@pytest.mark.parametrize("names", [("left_eye", "right_ear"), ("lock", "rock"), ("left", "up")])
def test_other_names_are_not(names):
    assert mirrored_pair(names) is None


@pytest.mark.parametrize(
    ("classes", "wanted", "mirrors"),
    [(("cat",), None, True), (("cat",), False, False), (HANDS, None, False), (HANDS, True, True)],
)
def test_a_setting_wins_over_the_names(classes, wanted, mirrors):
    config = load_config("reppoints-tiny_r18", dict(flip=wanted))
    notice = choose_flips(config, classes)
    assert config.flip == ("RandomFlip" in describe_augmentation(config)) == mirrors
    explains = "'left_hand' would look like 'right_hand'" in notice
    assert explains == (classes is HANDS and wanted is None)


def test_nested_and_switched_flips_go_too():
    flip, other = dict(type="RandomFlip", prob=0.5), dict(type="Color")
    steps = [dict(type="RandomChoice", transforms=[[flip, other], flip, [other]])]
    hook = dict(type="PipelineSwitchHook", switch_epoch=1, switch_pipeline=[flip, other])
    config = load_config("reppoints-tiny_r18", dict(train_pipeline=steps, custom_hooks=[hook]))
    choose_flips(config, HANDS)
    kept = [e.get("type") for e in entries([config.train_dataloader, config.custom_hooks])]
    assert (kept.count("RandomFlip"), kept.count("Color")) == (0, 3)
