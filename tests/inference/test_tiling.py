import json
from copy import deepcopy

import pytest
from helpers import MICRO

import reppoints_plugin as rp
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


@pytest.fixture(scope="module")
def run(shapes, checkpoint, tmp_path_factory):
    options = {"model.test_cfg.score_thr": 0, "model.test_cfg.max_per_img": 10}
    folder = tmp_path_factory.mktemp("tiled")
    settings = dict(epochs=1, size=64, tile=64, batch_size=8, weights=checkpoint, work_dir=folder)
    return rp.train(MICRO, shapes, cfg_options=options, **settings)


def test_scoring_follows_the_checkpoints_tile_and_repeats_validation(run, shapes, tmp_path):
    scores = rp.evaluate(run.best, shapes, split="val", work_dir=tmp_path).metrics
    assert scores["coco/bbox_mAP"] > 0
    assert scores == {key: pytest.approx(run.metrics[key], abs=1e-6) for key in scores}


@pytest.mark.parametrize("options", [{}, dict(tile=0), dict(tile=80, tta=True)], ids=str)
def test_scoring_and_detector_find_the_same(run, shapes, tmp_path, options):
    rp.evaluate(run.best, shapes, work_dir=tmp_path, **options)
    scored = json.loads((tmp_path / "predictions.json").read_text())
    detector = rp.Detector.load(run.best, score_thr=0, **options)
    assert detector.tile == (options.get("tile", 64) or None)
    found = detector(shapes / "images" / "test_0001.png")
    assert (len(found) > 10) == bool(detector.tile)  # the cap holds for each tile
    scores = sorted((row["score"] for row in scored if row["image_id"] == 1), reverse=True)
    assert scores == pytest.approx(found.scores.tolist(), abs=1e-4)
