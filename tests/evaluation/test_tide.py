import pytest
from evaluation.generated import matched, planted

from reppoints_plugin.evaluation.threshold import best_threshold
from reppoints_plugin.evaluation.tide import Kind, ap_lost, diagnose

A, B, NOWHERE = [0, 0, 40, 60], [100, 0, 140, 60], [200, 0, 240, 60]
NEAR_A, NEAR_B = [20, 0, 60, 60], [120, 0, 160, 60]  # IoU 1/3


def errors(objects, detections):
    matches = matched([(0, *row) for row in objects], [(0, *row) for row in detections])
    diagnosis = diagnose(matches)
    counts, lost = diagnosis.counts(), ap_lost(matches, diagnosis)
    return {kind: (counts[kind], lost[kind]) for kind in Kind if counts[kind] or lost[kind] > 1e-9}


@pytest.mark.parametrize("seed", range(20))
def test_planted_errors_are_counted_exactly(seed):
    objects, detections, counts = planted(seed)
    assert diagnose(matched(objects, detections)).counts() == counts


# Of two objects, one alone gives an AP of 51/101. A false alarm between the two gives the other
# 50 levels of recall a precision of 2/3.
@pytest.mark.parametrize(
    ("more", "kind", "lost"),
    [
        ([], Kind.MISSED, 50 / 101),
        ([(1, B, 0.8)], Kind.WRONG_CLASS, 50 / 101),
        ([(0, NEAR_B, 0.8)], Kind.POOR_BOX, 50 / 101),
        ([(0, NEAR_A, 0.8), (0, B, 0.7)], Kind.POOR_BOX, 50 / 303),
        ([(0, A, 0.8), (0, B, 0.7)], Kind.DUPLICATE, 50 / 303),
        ([(0, NOWHERE, 0.8), (0, B, 0.7)], Kind.BACKGROUND, 50 / 303),
        ([(0, NOWHERE, 0.6), (0, B, 0.7)], Kind.BACKGROUND, 0),
    ],
)
def test_one_error_costs_what_its_fix_gains(more, kind, lost):
    found = errors([(0, A), (0, B)], [(0, A, 0.9), *more])
    assert found == {kind: (1, pytest.approx(lost))}


def test_only_the_best_error_on_an_object_is_made_right():
    found = errors([(0, A)], [(1, A, 0.9), (0, NEAR_A, 0.8), (0, NEAR_A, 0.7)])
    assert found == {Kind.WRONG_CLASS: (1, 1), Kind.POOR_BOX: (2, 0)}


def test_an_error_of_both_kinds_leaves_its_object_missed():
    found = errors([(0, A), (1, B)], [(1, NEAR_A, 0.9), (1, B, 0.8)])
    assert {kind: count for kind, (count, _) in found.items()} == {
        Kind.WRONG_CLASS_AND_BOX: 1,
        Kind.MISSED: 1,
    }
    assert found[Kind.WRONG_CLASS_AND_BOX][1] == pytest.approx(0.25)


def test_a_poor_box_is_tested_for_before_a_wrong_class_and_that_before_a_duplicate():
    assert Kind.POOR_BOX in errors([(0, NEAR_A), (1, A)], [(0, A, 0.9)])
    assert errors([(0, A), (1, A)], [(0, A, 0.9), (0, A, 0.8)]).keys() == {Kind.WRONG_CLASS}


def test_crowds_are_neither_missed_nor_mistaken():
    found = errors([(0, A), (0, B, "crowd")], [(0, A, 0.9), (0, B, 0.95), (1, B, 0.8)])
    assert found == {Kind.BACKGROUND: (1, 0)}


def test_a_model_that_detects_nothing_loses_all_to_misses():
    assert errors([(0, A), (1, B)], []) == {Kind.MISSED: (2, 1)}


@pytest.mark.parametrize("seed", range(3))
def test_rotating_a_scene_changes_neither_its_errors_nor_its_threshold(seed):
    objects, detections, counts = planted(seed)
    upright, turned = matched(objects, detections), matched(objects, detections, angle=0.5 + seed)
    assert diagnose(turned).counts() == counts
    assert ap_lost(turned, diagnose(turned)) == ap_lost(upright, diagnose(upright))
    assert best_threshold(turned) == best_threshold(upright)
