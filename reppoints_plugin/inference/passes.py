"""Running several images in one forward pass, so that each gets the result that it gets alone."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

T = TypeVar("T")

MAX_BATCH = 8
_PIXELS = 800 * 1344  # on a CPU, a batch has at most as many pixels as one image of this size


def pass_pixels(device: object) -> int:
    """The limit on the pixels of one forward pass on this device."""
    return MAX_BATCH * _PIXELS if str(device).startswith("cuda") else _PIXELS


def fitting_batch(size: Sequence[int] | None, device: object) -> int:
    """A good batch size for many images of this size."""
    return min(max(pass_pixels(device) // math.prod(size), 1), MAX_BATCH) if size else 1


def run_in_passes(
    run: Callable[[list[int]], Sequence[T]],
    inputs: Sequence[Any],
    pad_divisor: int,
    max_pixels: int | None = None,
) -> list[T]:
    """Call `run` on groups of indices into `inputs`, and give its results in the inputs' order.

    Group normalisation averages over padding too, so only images of one padded size share a pass.

    Args:
        inputs: For each image, a (3, H, W) tensor, or one for each of its views.
        pad_divisor: The model pads each side to a multiple of this.
        max_pixels: The limit for one pass, unless a single image has more.
    """
    by_size = defaultdict(list)
    for index, image in enumerate(inputs):
        views = image if isinstance(image, Sequence) else [image]
        by_size[tuple(_padded(view, pad_divisor) for view in views)].append(index)
    results: dict[int, T] = {}
    for sizes, indices in by_size.items():
        count = max(max_pixels // max(map(math.prod, sizes)), 1) if max_pixels else len(indices)
        for start in range(0, len(indices), count):
            group = indices[start : start + count]
            results.update(zip(group, run(group), strict=True))
    return [results[index] for index in range(len(inputs))]


def _padded(view: Any, divisor: int) -> tuple[int, ...]:
    return tuple(divisor * math.ceil(side / divisor) for side in view.shape[-2:])
