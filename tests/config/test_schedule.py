import pytest
from helpers import MICRO

import reppoints_plugin as rp
from reppoints_plugin.checkpoints.files import read_checkpoint
from reppoints_plugin.config import schedule
from reppoints_plugin.config.loading import load_config
from reppoints_plugin.config.schedule import default_epochs, set_epochs, shorten_warm_up
from reppoints_plugin.errors import UserError


@pytest.mark.parametrize(("epochs", "milestones"), [(24, [16, 22]), (6, [4, 6]), (1, [1, 1])])
def test_milestones_move_with_the_epochs_and_the_warm_up_stays(epochs, milestones):
    config = load_config("reppoints-v1-tiny_r18")
    set_epochs(config, epochs)
    warm_up, decay = config.param_scheduler
    assert (config.train_cfg.max_epochs, decay.end, decay.milestones) == (
        epochs,
        epochs,
        milestones,
    )
    assert warm_up.end == 100


@pytest.mark.parametrize(("steps", "end"), [(87960, 500), (600, 120), (3, 2)])
def test_the_warm_up_takes_at_most_a_fifth_of_the_run(steps, end):
    schedulers = load_config("reppoints-moment_r50_fpn_1x_coco").param_scheduler
    shorten_warm_up(schedulers, steps)
    assert [scheduler.end for scheduler in schedulers] == [end, 12]


@pytest.mark.parametrize(("epochs", "switch"), [(24, 20), (6, 5), (2, 1), (1, 0)])
def test_a_pipeline_still_switches_within_a_run_of_another_length(epochs, switch):
    hook = dict(type="PipelineSwitchHook", switch_epoch=10, switch_pipeline=[])
    config = load_config("reppoints-tiny_r18", dict(custom_hooks=[hook]))
    set_epochs(config, epochs)
    assert config.custom_hooks[0].switch_epoch == switch


@pytest.mark.parametrize(("images", "epochs"), [(5, 100), (200, 36), (450, 16), (100_000, 12)])
def test_a_smaller_set_is_passed_over_more_often(images, epochs):
    assert default_epochs(load_config("reppoints-tiny_r18"), images) == epochs


def test_a_config_chooses_how_many_images_a_run_sees():
    assert default_epochs(load_config("reppoints-tiny_r18", dict(images_in_a_run=9000)), 450) == 20
    with pytest.raises(UserError, match="images_in_a_run"):
        default_epochs(load_config("reppoints-tiny_r18", dict(images_in_a_run="many")), 450)


@pytest.mark.parametrize(
    "own",
    [
        dict(param_scheduler=[dict(type="MultiStepLR", milestones=[8, 11])]),
        dict(custom_hooks=[dict(type="PipelineSwitchHook", switch_epoch=10)]),
    ],
)
def test_a_config_that_names_epochs_keeps_the_length_that_they_were_meant_for(own):
    assert default_epochs(load_config("reppoints-tiny_r18", own), 200) == 12


@pytest.mark.parametrize(("asked", "epochs"), [(None, 3), (2, 2)])
def test_the_rate_falls_to_zero_over_the_runs_own_length(
    shapes, tmp_path, monkeypatch, asked, epochs
):
    monkeypatch.setattr(schedule, "USUAL_EPOCHS", 1)
    monkeypatch.setattr(schedule, "_IMAGES_IN_A_RUN", 24)
    options = {
        "train_cfg.max_epochs": asked,
        "param_scheduler": load_config("reppoints-tiny_r18").param_scheduler,
    }
    for resume in (False, True):
        run = rp.train(MICRO, shapes, work_dir=tmp_path, cfg_options=options, resume=resume)
        assert len(run.history) == epochs
    saved = read_checkpoint(run.last)
    assert saved.config["train_cfg"]["max_epochs"] == epochs
    assert saved.content["param_schedulers"][1]["T_max"] == 4 * epochs
