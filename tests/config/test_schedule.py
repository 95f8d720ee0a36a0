import pytest

from reppoints_plugin.config.loading import load_config
from reppoints_plugin.config.schedule import set_epochs, shorten_warm_up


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
