import copy
import pickle

import numpy as np
import pytest
import torch
from mmdet.datasets.transforms import LoadAnnotations, PackDetInputs, RandomFlip
from mmengine.dataset import Compose

from reppoints_plugin.data.cut_boxes import cut_boxes
from reppoints_plugin.data.mosaic import mosaic
from reppoints_plugin.data.tile_dataset import _cropped
from reppoints_plugin.data.zoom import RandomZoom

SIDE = 30


def test_the_shares_of_two_cuts_multiply_and_stay_with_their_boxes():
    boxes = cut_boxes(torch.tensor([[0.0, 0, 10, 10], [10, 10, 30, 50]]))
    boxes.crop_((0, 0), (100, 20))  # half of the second box's width
    boxes = pickle.loads(pickle.dumps(copy.deepcopy(boxes)))[np.array([1, 0])]
    boxes.crop_((0, 0), (20, 100))  # a quarter of its height
    assert boxes.visible.tolist() == [0.125, 1]
    assert boxes[0].visible.tolist() == [0.125]


@pytest.mark.parametrize("seed", range(10))
def test_after_a_tile_a_zoom_and_a_mosaic_an_object_is_learned_if_a_quarter_is_left(seed):
    np.random.seed(seed)
    starts = range(0, 200, 40)
    boxes = [[x, y, x + SIDE, y + SIDE] for x in starts for y in starts]
    instances = [dict(bbox=box, bbox_label=0, ignore_flag=0) for box in boxes]
    loaded = dict(img=np.zeros((200, 200, 3), np.uint8), instances=instances)
    zoom = RandomZoom((100, 100), (2, 2))
    pipeline = Compose([LoadAnnotations(), zoom, RandomFlip(0.5), PackDetInputs(("img_shape",))])

    def sample():
        corner = np.random.randint(0, 100, 2)
        return pipeline(_cropped(loaded, np.array([*corner, *corner + 100])))

    for _ in range(20):
        found = mosaic([sample() for _ in range(4)])["data_samples"]
        quarter = (2 * SIDE) ** 2 / 4
        assert (found.gt_instances.bboxes.areas >= quarter - 0.01).all()
        assert (found.ignored_instances.bboxes.areas < quarter + 0.01).all()
