import json

import numpy as np
import pytest
from mmengine.dataset import Compose
from mmengine.registry import init_default_scope
from PIL import Image

from reppoints_plugin.data.tile_dataset import TileDataset, TileSampler

SMALL, CORNER, LONG = [330, 210, 350, 240], [590, 395, 600, 400], [40, 20, 540, 60]


def tiles_of(folder, boxes, size=(600, 400), images=1):
    """Tiles of 100 pixels. Each pixel's blue is the number of the box that it lies in."""
    pixels = np.zeros((size[1], size[0], 3), np.uint8)
    for number, (x1, y1, x2, y2) in enumerate(boxes, start=1):
        pixels[y1:y2, x1:x2, 2] = number
    labels = dict(
        images=[], annotations=[], categories=[dict(id=i, name=str(i)) for i in (1, 2, 3)]
    )
    for image in range(images):
        Image.fromarray(pixels).save(folder / f"{image}.png")
        labels["images"].append(
            dict(id=image, file_name=f"{image}.png", width=size[0], height=size[1])
        )
        for number, (x1, y1, x2, y2) in enumerate(boxes, start=1):
            box = dict(category_id=number, bbox=[x1, y1, x2 - x1, y2 - y1])
            labels["annotations"].append(dict(id=10 * image + number, image_id=image, **box))
    (folder / "labels.json").write_text(json.dumps(labels))
    init_default_scope("mmdet")
    dataset = dict(
        type="reppoints_plugin.CocoDataset",
        ann_file=str(folder / "labels.json"),
        data_prefix=dict(img=str(folder)),
        pipeline=[
            dict(type=name) for name in ("LoadImageFromFile", "LoadAnnotations", "PackDetInputs")
        ],
    )
    np.random.seed(0)
    return TileDataset(dataset, tile=100)


def boxes_of(instances):
    return dict(zip(instances.labels.tolist(), instances.bboxes.tensor.tolist(), strict=True))


def test_boxes_follow_the_pixels_and_tiles_move_around_their_object(tmp_path):
    tiles = tiles_of(tmp_path, [SMALL, CORNER, LONG])
    assert len(tiles) == 1 + 3 + 1  # the whole, one for each square with objects, one at random
    places = set()
    for index in [1, 2, 3, 4] * 10:
        packed = tiles[index]
        sample, blue = packed["data_samples"], packed["inputs"][0].numpy()
        assert blue.shape == sample.ori_shape == (100, 100)
        learned, ignored = boxes_of(sample.gt_instances), boxes_of(sample.ignored_instances)
        assert set(learned | ignored) == set(np.unique(blue[blue > 0]) - 1)
        for label, box in (learned | ignored).items():
            y, x = np.nonzero(blue == label + 1)
            assert box == [x.min(), y.min(), x.max() + 1, y.max() + 1]
        assert 2 not in learned  # a tile holds at most a fifth of the long one
        if tiles.get_data_info(index).get("around") == [SMALL]:
            x1, y1, x2, y2 = learned[0]
            assert (x2 - x1, y2 - y1) == (20, 30)
            places.add((x1, y1))
    assert len(places) > 5


def test_the_whole_image_teaches_only_objects_that_can_be_seen_in_it(tmp_path):
    sample = tiles_of(tmp_path, [SMALL, CORNER, LONG])[0]["data_samples"]
    assert boxes_of(sample.gt_instances) == {0: SMALL, 2: LONG}
    assert boxes_of(sample.ignored_instances) == {1: CORNER}


@pytest.mark.parametrize(
    ("size", "shapes"), [((90, 60), [(60, 90)]), ((300, 60), [(60, 300), (60, 100), (60, 100)])]
)
def test_no_tile_is_larger_than_its_image(tmp_path, size, shapes):
    tiles = tiles_of(tmp_path, [[10, 10, 30, 30]], size)
    assert [tiles[i]["inputs"].shape[1:] for i in range(len(tiles))] == shapes


def test_a_switched_pipeline_still_gets_tiles(tmp_path):
    tiles = tiles_of(tmp_path, [SMALL])
    tiles.pipeline = Compose([dict(type="LoadImageFromFile"), lambda results: results["img"].shape])
    assert tiles[1] == (100, 100, 3)


def test_an_epoch_has_every_sample_and_decodes_each_image_once(tmp_path):
    tiles = tiles_of(tmp_path, [[10, 10, 30, 30], [150, 10, 170, 30]], (200, 120), images=20)
    load, decoded = tiles.pipeline.transforms[0], []
    tiles.pipeline.transforms[0] = lambda info: decoded.append(info["img_path"]) or load(info)
    sampler = TileSampler(tiles, seed=0)
    order = list(sampler)
    for index in order:
        tiles[index]
    assert sorted(order) == list(range(80))
    assert len(decoded) == 20 and len(tiles._open) == 8
    sampler.set_epoch(1)
    assert set(list(sampler)[:32]) != set(order[:32])
