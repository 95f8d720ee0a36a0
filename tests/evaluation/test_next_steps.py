"""Each next step appears with its cause, and not without it."""

import argparse
import re

import pytest
from evaluation.reports import detected, grid, report, section, words

from reppoints_plugin.cli import predict, train
from reppoints_plugin.cli import test as score_command
from reppoints_plugin.config.loading import shipped_configs
from reppoints_plugin.evaluation.report.analysis import ModelFacts


def flags():
    parser = argparse.ArgumentParser(conflict_handler="resolve")
    for command in (train, score_command, predict):
        command.add_arguments(parser)
    return set(re.findall(r"--[\w-]+", parser.format_help()))


@pytest.fixture(params=[False, True], ids=["upright", "oriented"])
def steps(request, tmp_path):
    """Gives each step's text by its cause, once it has checked what the step names."""

    def run(objects, detections, **facts):
        options = dict(model=ModelFacts(**facts), oriented=request.param, img_path=None)
        page = section(report(tmp_path, objects, detections, **options), "steps")
        found = dict(re.findall(r'<li data-cause="(\w+)">(.*?)</li>', page, re.S))
        for step in found.values():
            named = {code.split()[0] for code in re.findall("<code>(.*?)</code>", step)}
            real = flags() | set(shipped_configs()) | {path.name for path in tmp_path.iterdir()}
            assert named & real
            assert named - real <= {"reppoints", "samples.jpg", "wrong_class", "background"}
        return {cause: words(step) for cause, step in found.items()}

    return run


def history(aps, val_losses=None):
    rows = [{"epoch": i, "AP": ap, "train/loss": 2 / i} for i, ap in enumerate(aps, 1)]
    for row, loss in zip(rows, val_losses or (), strict=False):
        row["val/loss"] = loss
    return rows


GOOD = grid(20), detected(grid(20))


def test_a_perfect_model_has_no_step(steps):
    assert steps(*GOOD, size=(500, 500), max_det=100, history=history([0.5, 1, 1, 1])) == {}


def test_a_model_that_finds_nothing_has_one_step(steps):
    found = steps(grid(20), [], history=history([0, 0]), max_det=10)
    assert list(found) == ["nothing_found"] and "--epochs 8" in found["nothing_found"]
    assert list(steps(grid(20), detected(grid(range(50, 60))))) == ["nothing_found"]
    assert "nothing_found" not in steps(grid(20), detected(grid(1)))


def test_a_run_that_still_improves_should_be_longer(steps):
    rising = history([0.1, 0.2, 0.3, 0.34])
    step = steps(*GOOD, history=rising, planned_epochs=4)["improving"]
    assert "from 0.300 to 0.340" in step and "--epochs 8" in step and "--resume" not in step
    assert "--resume" in steps(*GOOD, history=rising, planned_epochs=12)["improving"]
    assert steps(*GOOD, history=history([0.1, 0.3, 0.2, 0.305])) == {}
    assert steps(*GOOD, history=rising[-1:]) == {}  # One validation shows no trend.


def test_overfitting_needs_a_falling_ap_and_losses_that_part(steps):
    falling = [0.3, 0.4, 0.38, 0.35]
    step = steps(*GOOD, history=history(falling, [2, 1, 1.1, 1.3]))["overfitting"]
    assert "from 0.400 at epoch 2 to 0.350 at epoch 4" in step and "--epochs 2" in step
    assert list(steps(*GOOD, history=history(falling))) == ["overfitting"]  # as with tiles
    assert steps(*GOOD, history=history(falling, [2, 1, 0.9, 0.8])) == {}
    assert steps(*GOOD, history=history([0.3, 0.4, 0.4, 0.39], [2, 1, 1.1, 1.3])) == {}
    diverged = [row | {"train/loss": row["epoch"]} for row in history(falling)]
    assert steps(*GOOD, history=diverged) == {}


def test_more_objects_than_the_limit_raise_it(steps):
    assert "--max-det 100" in steps(*GOOD, max_det=19)["limit"]
    assert steps(*GOOD, max_det=20) == steps(*GOOD, max_det=19, tile=250) == {}
    crowded = [*grid(100, side=20), (0, 0, [25, 25, 45, 45])]
    assert "--max-det 200" in steps(crowded, detected(crowded[:100]), max_det=100)["limit"]


def test_missed_small_objects_need_a_larger_size_or_tiles(steps):
    large, small = grid(20), grid(range(20, 40), side=12)
    objects, few_small = large + small, detected(large + small[:5])
    step = steps(objects, few_small, size=(512, 512))["small_objects"]
    assert "25% of the 20 objects" in step and "100% of the others" in step and "--size 768" in step
    assert "--size 960 768" in steps(objects, few_small, size=(640, 512))["small_objects"]
    assert "--tile 224" in steps(objects, few_small, size=(224, 224))["small_objects"]
    # They are found; the others are missed as often; or they are not small for this model.
    assert "small_objects" not in steps(objects, detected(objects), size=(512, 512))
    assert "small_objects" not in steps(objects, detected(large[:5] + small[:5]), size=(512, 512))
    assert "small_objects" not in steps(objects, few_small, size=(1024, 1024))
    assert "small_objects" not in steps(objects, few_small, size=(512, 512), tile=256)


def test_a_rare_class_is_named_only_if_it_is_weak(steps):
    common, rare = grid(40), grid(range(40, 44), label=1)
    step = steps(common + rare, detected(common + rare[:1]))["rare_class"]
    assert "“b” has only 4 of the 44 objects" in step
    assert "rare_class" not in steps(common + rare, detected(common + rare))
    weak = grid(range(40, 80), label=1)
    assert "rare_class" not in steps(common + weak, detected(common + weak[:10]))


def test_a_frequent_mixup_names_both_classes(steps):
    a, b = grid(20), grid(range(20, 40), label=1)
    step = steps(a + b, detected(a[8:] + b) + detected(a[:8], label=1))["mixup"]
    assert "“a” has 20 objects here, and is detected as “b” 8 times" in step
    assert "mixup" not in steps(a + b, detected(a[8:] + b))
    assert "mixup" not in steps(a + b, detected(a[2:] + b) + detected(a[:2], label=1))


FOUR = grid(4)
COSTLY = {
    "background": detected(FOUR) + detected(grid(range(50, 54)), 0.95),
    "duplicate": detected(FOUR[:2], 0.99) + detected(FOUR[:2], 0.95, shift=4) + detected(FOUR[2:]),
    "poor_box": detected(FOUR[:2]) + detected([(0, 0, [100, 20, 140, 60])]) + detected(FOUR[3:]),
    "wrong_class": detected(FOUR[:2]) + detected(FOUR[2:], label=1),
    "missed": detected(FOUR[:2]),
}


@pytest.mark.parametrize("cause", COSTLY)
def test_the_costliest_kind_of_error_has_its_own_step(steps, cause):
    found = steps(FOUR, COSTLY[cause], iou=0.6)
    advice = dict(background="r_errors.csv", duplicate="--iou 0.42")
    assert list(found) == [cause] and advice.get(cause, "reppoints_dinov2-s") in found[cause]


def test_the_most_accurate_model_is_not_told_to_take_itself(steps):
    step = steps(FOUR, COSTLY["missed"], is_dinov2=True)["missed"]
    assert "--data" in step and "dinov2" not in step


def test_of_many_causes_the_three_largest_are_given(steps):
    large, small, rare = grid(20), grid(range(20, 60), side=12), grid(range(60, 63), label=1)
    facts = dict(size=(512, 512), max_det=50, history=history([0.1, 0.2, 0.3, 0.4]))
    assert len(steps(large + small + rare, detected(large), size=(512, 512))) == 3
    found = steps(large + small + rare, detected(large), **facts)
    assert list(found) == ["limit", "improving", "small_objects"]
