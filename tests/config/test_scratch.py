import pytest

from reppoints_plugin.config.loading import load_config, shipped_configs
from reppoints_plugin.config.scratch import SHIPPED_SHARES, fit_untrained_backbone

SHARE = "optim_wrapper.paramwise_cfg.custom_keys.backbone.lr_mult"
UNTRAINED = {"model.backbone.init_cfg": None}


def fitted(options, name="reppoints-tiny_r18", has_weights=False):
    config = load_config(name, options)
    fit_untrained_backbone(config, has_weights)
    return config.model.backbone, config.optim_wrapper.paramwise_cfg.custom_keys.backbone


def test_an_untrained_backbone_learns_everywhere_at_the_full_rate():
    backbone, rates = fitted(UNTRAINED)
    assert (backbone.frozen_stages, backbone.norm_eval, rates) == (-1, False, {})
    backbone, rates = fitted({"model.backbone.pretrained": False}, "reppoints_convnext-t")
    assert (backbone.norm_eval, rates) == (False, dict(decay_mult=0))
    backbone, rates = fitted({"model.backbone.pretrained": False}, "reppoints-nano")
    assert (backbone.freeze_stem, rates) == (False, {})


def test_a_share_of_the_users_own_stays():
    assert fitted({**UNTRAINED, SHARE: 0.5})[1].lr_mult == 0.5


@pytest.mark.parametrize(
    ("options", "has_weights"),
    [({}, False), (UNTRAINED, True), ({**UNTRAINED, "from_scratch": False}, False)],
)
def test_weights_from_anywhere_stay_protected(options, has_weights):
    backbone, rates = fitted(options, has_weights=has_weights)
    assert (backbone.frozen_stages, rates.lr_mult) == (1, 0.02)


def test_the_shares_are_those_of_the_shipped_configs():
    configs = [load_config(name) for name in shipped_configs() if "coco" not in name]
    rules = filter(None, (config.optim_wrapper.get("paramwise_cfg") for config in configs))
    shares = {own.lr_mult for rule in rules for own in rule.custom_keys.values()}
    assert shares == set(SHIPPED_SHARES)
