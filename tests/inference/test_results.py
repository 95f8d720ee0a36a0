import io
import json
from dataclasses import replace

import numpy as np
import pytest
import yaml
from PIL import Image

from reppoints_plugin.errors import UserError
from reppoints_plugin.inference.results import Detections


def detections(score_thr):
    points = np.float32([[[10.1, 20], [130, 240]], [[50, 60], [170, 180]]])
    found = Detections(
        boxes=points.reshape(2, 4),
        scores=np.float32([0.9, 0.2]),
        labels=np.array([1, 0]),
        points=points,
        initial_points=points + 8,
        cells=np.float32([[64, 128], [96, 112]]),
        classes=("disc", "carré"),
        image=np.zeros((300, 400, 3), np.uint8),
    )
    return found[found.scores > score_thr]


def test_plain_data_has_names_and_short_numbers():
    record = dict(label="carré", score=0.9, box=[10.1, 20, 130, 240])
    record["points"] = [[10.1, 20], [130, 240]]
    assert detections(0.3).to_dict() == dict(width=400, height=300, detections=[record])
    traced = dict(record, initial_points=[[18.1, 28], [138, 248]], cell=[64, 128])
    assert detections(0.3).to_dict(trace=True)["detections"] == [traced]


@pytest.mark.parametrize(("score_thr", "text"), [(0.1, "1 carré, 1 disc"), (1, "none")])
def test_result_shows_itself_as_text_and_in_a_notebook(score_thr, text):
    result = detections(score_thr)
    assert repr(result) == f"<Detections in 400x300: {text}>"
    np.testing.assert_array_equal(Image.open(io.BytesIO(result._repr_png_())), result.draw())


def test_points_and_trace_each_add_to_the_picture():
    options = [dict(points=False), dict(), dict(trace=True)]
    ink = [np.count_nonzero(detections(0.1).draw(**option)) for option in options]
    assert 0 < ink[0] < ink[1] < ink[2]


@pytest.mark.parametrize("index", [np.array([False, True]), slice(1, None), [1], [-1]])
def test_a_mask_a_slice_and_a_list_keep_the_same_rows_of_every_array(index):
    found = detections(0.1)
    second = found.to_dict(trace=True)["detections"][1:]
    assert found[index].to_dict(trace=True) == dict(width=400, height=300, detections=second)
    assert found[index].image is found.image


def test_names_select_a_class_and_are_still_a_list():
    found = detections(0.1)
    assert found[found.names == "disc"].labels.tolist() == [0]
    assert found[(found.names != "disc") & (found.scores > 0.5)].labels.tolist() == [1]
    assert len(found[found.names == "fish"]) == len(found[:0][found[:0].names == "disc"]) == 0
    assert (found.names == ["carré", "disc"]) is True and (found.names != ["disc"]) is True
    assert "disc" in found.names and found.names.index("disc") == found.names.count("disc") == 1
    assert json.dumps(found.names) == json.dumps(["carré", "disc"])
    assert yaml.safe_load(yaml.safe_dump(found.names)) == ["carré", "disc"]


def test_corners_are_indexed_recorded_and_drawn_and_an_upright_model_has_none():
    upright = detections(0.1)
    assert upright.corners is upright[0].corners is upright[:1].corners is None
    corners = np.float32([[[70, 20], [130, 130], [70, 240], [10.1, 130]]] * 2)
    corners[1] += 40
    found = replace(upright, corners=corners)
    assert found[1].corners.tolist() == found[1:].corners[0].tolist() == corners[1].tolist()
    assert found.to_dict()["detections"][0]["corners"][3] == [10.1, 130]
    assert any(found[:1].draw().getpixel((100, 185))) and not any(found.draw().getpixel((10, 200)))


def test_an_integer_and_a_loop_give_single_detections():
    found = detections(0.1)
    assert [(one.name, one.label) for one in found] == [("carré", 1), ("disc", 0)]
    last = found[found.scores.argmin()]
    assert (last.score, last.box.tolist()) == (pytest.approx(0.2), [50, 60, 170, 180])
    assert found[-1].points.tolist() == [[50, 60], [170, 180]]
    for index in (2, np.array([True]), None, "boxes"):
        with pytest.raises(IndexError):
            found[index]


@pytest.mark.parametrize("index", [[], slice(0), np.array([False, False])])
def test_an_empty_selection_is_false_and_draws_the_bare_image(index):
    nothing = detections(0.1)[index]
    assert not nothing and list(nothing) == [] and not np.any(nothing.draw())


def test_a_result_without_a_trace_is_indexed_but_not_traced():
    found = replace(detections(0.1), initial_points=None, cells=None)[:1]
    assert found.names == ["carré"]
    with pytest.raises(UserError, match="export it again"):
        found.to_dict(trace=True)
