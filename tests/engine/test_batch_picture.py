import numpy as np
import torch
from helpers import sample
from PIL import Image

from reppoints_plugin.engine.batch_picture import draw_batch


def test_a_batch_is_drawn_in_rgb_with_its_boxes():
    blue = torch.zeros(3, 400, 400, dtype=torch.uint8)
    blue[0] = 255  # pipelines give BGR
    batch = dict(inputs=[blue], data_samples=[sample([[100, 150, 300, 250]])])
    pixels = np.asarray(draw_batch(batch, ["fish"]))[10:410, 10:410]
    assert pixels[200, 200].tolist() == [0, 0, 255]
    assert pixels[200, 100].tolist() == pixels[250, 200].tolist() != [0, 0, 255]


def test_a_run_leaves_a_picture_of_its_first_batch(finished_run):
    with Image.open(finished_run / "train_batch.jpg") as picture:
        assert picture.width == 2 * 410 + 10
