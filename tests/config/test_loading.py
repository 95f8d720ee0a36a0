import pytest
from helpers import MICRO, build

from reppoints_plugin.config.loading import building, load_config
from reppoints_plugin.errors import UserError


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model.neck.type": "FNP"}, "FNP is not in .* spelling"),
        ({"model.bbox_head.stacked_conv": 1}, "stacked_conv.* spelling"),
        ({"model.backbone.depth": 19}, r"resnet refuses its settings \(invalid depth 19"),
        ({"model.neck.num_outs": 1}, r"fpn refuses its settings \(assert num_outs >="),
    ],
)
def test_a_setting_that_a_part_refuses_is_the_users_mistake(options, message):
    with pytest.raises(UserError, match=message), building("model"):
        build(load_config(MICRO, options).model)


def fails_a_check():
    raise AssertionError("a bug")


@pytest.mark.parametrize(
    ("error", "bug"),
    [
        (KeyError, lambda: {}["key"]),
        (TypeError, lambda: None + 1),
        (TypeError, lambda: fails_a_check(size=1)),
        (AssertionError, fails_a_check),
    ],
)
def test_a_bug_in_a_part_keeps_its_traceback(error, bug):
    with pytest.raises(error), building("model"):
        build(dict(type=bug))
