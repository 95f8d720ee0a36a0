import json

import pytest
from helpers import MICRO

import reppoints_plugin as rp
from reppoints_plugin.config.loading import load_config
from reppoints_plugin.engine.tiling import train_on_tiles


def test_the_dataset_that_loads_images_gives_tiles_and_old_configs_are_unwrapped():
    plain = load_config(MICRO, {"test_cfg.fp16": True, "tile": 64})
    inner = plain.train_dataloader.dataset
    plain.train_dataloader.dataset = dict(type="RepeatDataset", times=2, dataset=inner)
    config = load_config(plain)
    train_on_tiles(config, 64)
    wrapper = dict(type="reppoints_plugin.TileDataset", dataset=inner, tile=64)
    assert config.train_dataloader.dataset.dataset == wrapper
    assert config.train_dataloader.sampler.type == "reppoints_plugin.TileSampler"
    # This is what a run of format 1 left in its resolved_config.py.
    config.test_cfg.update(type="reppoints_plugin.TiledTestLoop", tile=64)
    assert load_config(config).to_dict() == load_config(plain).to_dict()


def test_a_loop_of_the_users_own_is_not_replaced(shapes, tmp_path):
    with pytest.raises(rp.UserError, match="MyLoop from val_cfg"):
        rp.train(MICRO, shapes, tile=64, cfg_options={"val_cfg.type": "MyLoop"}, work_dir=tmp_path)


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
