import pytest

from reppoints_plugin.config.augmentation import describe_augmentation
from reppoints_plugin.config.flips import choose_flips, mirrored_pair
from reppoints_plugin.config.loading import load_config
from reppoints_plugin.config.parts import entries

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
    assert ("'left_hand' into 'right_hand'" in notice) == (classes is HANDS and wanted is None)


def test_nested_and_switched_flips_go_too():
    flip, other = dict(type="RandomFlip", prob=0.5), dict(type="Color")
    steps = [dict(type="RandomChoice", transforms=[[flip, other], flip, [other]])]
    hook = dict(type="PipelineSwitchHook", switch_epoch=1, switch_pipeline=[flip, other])
    config = load_config("reppoints-tiny_r18", dict(train_pipeline=steps, custom_hooks=[hook]))
    choose_flips(config, HANDS)
    kept = [e.get("type") for e in entries([config.train_dataloader, config.custom_hooks])]
    assert (kept.count("RandomFlip"), kept.count("Color")) == (0, 3)
