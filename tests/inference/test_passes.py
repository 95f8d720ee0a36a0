import pytest
import torch

from reppoints_plugin.inference.passes import run_in_passes


@pytest.mark.parametrize(
    ("max_pixels", "expected"),
    [
        (None, [[0, 2, 3], [1], [4]]),
        (2 * 32 * 64, [[0, 2], [3], [1], [4]]),
        (1, [[0], [2], [3], [1], [4]]),
    ],
)
def test_only_images_of_one_padded_size_share_a_pass(max_pixels, expected):
    sizes = [(32, 64), (64, 32), (1, 33), (20, 50), (33, 64)]
    passes = []

    def run(indices):
        passes.append(indices)
        return [sizes[index] for index in indices]

    assert run_in_passes(run, [torch.empty(3, *size) for size in sizes], 32, max_pixels) == sizes
    assert passes == expected


def test_every_view_of_an_image_must_match():
    small, large = torch.empty(3, 32, 32), torch.empty(3, 64, 64)
    inputs = [[small, large], [small, small], [small, large]]
    assert run_in_passes(lambda group: [len(group)] * len(group), inputs, 32) == [2, 1, 2]
