from copy import deepcopy

import pytest
from helpers import MICRO

from reppoints_plugin.config.loading import entries, load_config
from reppoints_plugin.errors import UserError
from reppoints_plugin.inference.tiling import with_tiles


def test_tiles_can_be_changed_and_undone_in_a_config_that_has_them():
    plain = load_config(MICRO, {"test_cfg.fp16": True})
    plain.train_dataloader.dataset = dict(
        type="RepeatDataset", times=2, dataset=plain.train_dataloader.dataset
    )
    config = deepcopy(plain)
    with_tiles(config, 256)
    with_tiles(config, 64)
    assert [entry["tile"] for entry in entries(config._cfg_dict) if "tile" in entry] == [64] * 4
    assert config.train_dataloader.dataset.dataset.dataset == plain.train_dataloader.dataset.dataset
    assert config.test_cfg.fp16
    with_tiles(config, 0)
    assert config._cfg_dict == plain._cfg_dict


def test_a_loop_of_the_users_own_is_not_replaced():
    with pytest.raises(UserError, match="val_cfg has MyLoop"):
        with_tiles(load_config(MICRO, {"val_cfg.type": "MyLoop"}), 64)
