import copy
import pickle

import cv2
import numpy as np
import pytest
import shapely
import torch
from mmdet.datasets.transforms import LoadAnnotations, PackDetInputs, RandomFlip, Resize
from mmengine.dataset import Compose

from reppoints_plugin.data.cut_boxes import cut_boxes
from reppoints_plugin.data.mosaic import mosaic
from reppoints_plugin.data.tile_dataset import _cropped
from reppoints_plugin.data.zoom import RandomRotate, RandomZoom
from reppoints_plugin.geometry import sides, to_box_frame

SIDE = 30


def test_the_shares_of_two_cuts_multiply_and_stay_with_their_boxes():
    boxes = cut_boxes(torch.tensor([[0.0, 0, 10, 10], [10, 10, 30, 50]]))
    boxes.cut_((100, 20), boxes.areas)  # half of the second box's width
    boxes = pickle.loads(pickle.dumps(copy.deepcopy(boxes)))[np.array([1, 0])]
    boxes.cut_((20, 100), boxes.areas)  # a quarter of its height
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


def oriented_scene(seed):
    """Five rotated rectangles, each filled with 40 times its number in a black image."""
    np.random.seed(seed)
    image, instances = np.zeros((200, 260, 3), np.uint8), []
    for label, centre in enumerate([(45, 45), (215, 45), (130, 100), (45, 155), (215, 155)]):
        corners = cv2.boxPoints((centre, (70, 24), np.random.uniform(0, 180)))
        y, x = np.mgrid[:200, :260] + 0.5
        image[shapely.contains_xy(shapely.Polygon(corners), x, y)] = [40 * (label + 1), 0, 255]
        instances.append(dict(bbox=corners.ravel().tolist(), bbox_label=label, ignore_flag=0))
    return dict(img=image, img_shape=(200, 260), instances=instances)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("tile", [False, True])
def test_oriented_boxes_stay_on_their_objects_through_every_step(seed, tile):
    loaded, scale = oriented_scene(seed), (260, 260)
    if tile:
        loaded, scale = _cropped(loaded, np.array([35, 25, 225, 175])), (190, 190)
    steps = [
        LoadAnnotations(box_type="oriented"),
        Resize(scale=(2 * scale[0], 2 * scale[1]), keep_ratio=True),
        RandomZoom(scale, (1.3, 1.3)),
        RandomRotate(prob=0.7),
        RandomFlip(0.75, ["horizontal", "vertical", "diagonal"]),
        PackDetInputs(("img_shape",)),
    ]
    shown = Compose(steps)(loaded)
    blank = Compose(steps)(dict(img=np.zeros((200, 260, 3), np.uint8), instances=[]))
    for packed in (shown, mosaic([shown, blank, blank, blank])):
        blue, _, red = packed["inputs"].numpy()
        sample = packed["data_samples"]
        for group, learned in ((sample.gt_instances, True), (sample.ignored_instances, False)):
            for label, box in zip(group.labels.tolist(), group.bboxes.numpy(), strict=True):
                y, x = np.nonzero((blue == 40 * (label + 1)) & (red == 255))
                share = len(x) / (70 * 24 * 1.3**2)
                assert share > 0.18 if learned else share < 0.27
                if learned:  # the box holds the object's pixels, and they reach all four sides
                    places = to_box_frame(np.stack([x, y], axis=1) + 0.5, box) * sides(box)
                    gaps = np.array([places.min(axis=0), sides(box) - places.max(axis=0)])
                    assert gaps.min() > -0.6 and np.median(gaps) < 3


def test_an_oriented_box_shrinks_along_its_own_sides_only_when_a_whole_side_is_outside():
    corner_outside, half_outside = [-1, 5, 4, 0, 9, 5, 4, 10], [-9, 0, 6, 0, 6, 4, -9, 4]
    slanted, outside = [-5, -3, -3, -5, 7, 5, 5, 7], [30, 0, 40, 0, 40, 4, 30, 4]
    boxes = cut_boxes(torch.tensor([corner_outside, half_outside, slanted, outside]).float())
    boxes.clip_((20, 20))
    expected = [corner_outside, [0, 0, 6, 0, 6, 4, 0, 4], [-1, 1, 1, -1, 7, 5, 5, 7]]
    np.testing.assert_allclose(boxes.numpy()[:3], expected, atol=1e-5)
    assert boxes.areas[3] == 0
