import io

import numpy as np
import pytest
import torch
from mmengine.structures import InstanceData
from PIL import Image

from reppoints_plugin.inference.results import Detections


def detections(score_thr):
    points = torch.tensor([[[10.1, 20], [130, 240]], [[50, 60], [170, 180]]])
    instances = InstanceData(
        bboxes=points.flatten(1),
        scores=torch.tensor([0.9, 0.2]),
        labels=torch.tensor([1, 0]),
        points=points,
        initial_points=points + 8,
        cells=torch.tensor([[64.0, 128], [96, 112]]),
    )
    image = np.zeros((300, 400, 3), np.uint8)
    return Detections.from_instances(instances, score_thr, ("disc", "carré"), image)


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
