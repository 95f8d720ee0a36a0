"""Converters turn point sets (..., K, 2) into boxes: upright (..., 4) or oriented (..., 8)."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor


@dataclass(frozen=True)
class Converter:
    """A way from points to a box, with all that the head must know of it."""

    # Takes the points, then each parameter. It must follow a shift or a scaling along an axis.
    to_boxes: Callable[..., Tensor]
    # What it learns, with the first values. The head stores them under these names.
    parameters: Mapping[str, Sequence[float]] = field(default_factory=dict)
    needs_spread: bool = False  # one point alone gives no box
    encloses_points: bool = False  # a grid on a box converts back to that box
    corner_points: bool = False  # points 0 and 1 are the top left and bottom right corners
    oriented: bool = False  # it gives the four corners of a rotated rectangle

    @property
    def box_width(self) -> int:
        """How many numbers a box has."""
        return 8 if self.oriented else 4

    def mirror(self, points: Tensor, width: float) -> Tensor:
        """Flip point sets across an image, so that they convert to the flipped box."""
        x, y = width - points[..., 0], points[..., 1]
        if self.corner_points:
            x = torch.cat([x[..., :2].flip(-1), x[..., 2:]], dim=-1)
        return torch.stack([x, y], dim=-1)


def moment_boxes(points: Tensor, log_scale: Tensor) -> Tensor:
    """Centre a box on the points' mean, and size it by their spread times a learned factor."""
    centre = points.mean(dim=-2)
    # Divide by K - 1, not K: mmdet checkpoints learned their scale against that estimate.
    deviation = (points - centre[..., None, :]).norm(dim=-2) / math.sqrt(int(points.shape[-2]) - 1)
    half_size = deviation * log_scale.exp()
    return torch.cat([centre - half_size, centre + half_size], dim=-1)


def minmax_boxes(points: Tensor) -> Tensor:
    """Enclose all the points."""
    return torch.cat([points.min(dim=-2).values, points.max(dim=-2).values], dim=-1)


def partial_minmax_boxes(points: Tensor) -> Tensor:
    """Enclose the first four points."""
    return minmax_boxes(points[..., :4, :])


def corner_boxes(points: Tensor) -> Tensor:
    """Take point 0 as the top left corner and point 1 as the bottom right, unsorted."""
    return points[..., :2, :].flatten(-2)


def harmonics(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Give mean(z²)² and mean(z⁴), each (..., 2), of centred points (..., K) as complex z."""

    def square(real: Tensor, imaginary: Tensor) -> tuple[Tensor, Tensor]:
        return real * real - imaginary * imaginary, 2 * real * imaginary

    real, imaginary = square(x, y)
    second = torch.stack(square(real.mean(dim=-1), imaginary.mean(dim=-1)), dim=-1)
    return second, torch.stack([part.mean(dim=-1) for part in square(real, imaginary)], dim=-1)


def oriented_boxes(points: Tensor) -> Tensor:
    """Give the rectangle on which a 3 x 3 grid would have the moments of the points.

    mean(z²) points at twice a box's angle, but vanishes for a square. 6 mean(z²)² - mean(z⁴) points
    at four times the angle for every shape. That is enough, as a rectangle stays the same after a
    quarter turn with its sides swapped. The corners run clockwise from the top left one.
    """
    centre = points.mean(dim=-2)
    x, y = (points[..., axis] - centre[..., axis, None] for axis in (0, 1))
    # At unit spread, fourth powers neither overflow nor vanish.
    spread = ((x * x + y * y).mean(dim=-1, keepdim=True) + 1e-6).sqrt()
    second, fourth = harmonics(x / spread, y / spread)
    real, imaginary = (6 * second - fourth).unbind(-1)
    # Points that coincide have no direction. The small addition makes their box upright.
    angle = torch.atan2(imaginary, real + 1e-6)[..., None] / 4
    cos, sin = angle.cos(), angle.sin()

    def half_side(along_x: Tensor, along_y: Tensor) -> Tensor:
        variance = (x * along_x + y * along_y).square().mean(dim=-1, keepdim=True)
        return (1.5 * variance + 1e-6).sqrt() * torch.cat([along_x, along_y], dim=-1)

    across, down = half_side(cos, sin), half_side(-sin, cos)
    top, bottom = centre - down, centre + down
    return torch.cat([top - across, top + across, bottom + across, bottom - across], dim=-1)


CONVERTERS = {
    "moment": Converter(moment_boxes, dict(moment_transfer=(0.0, 0.0)), needs_spread=True),
    "minmax": Converter(minmax_boxes, encloses_points=True),
    "partial_minmax": Converter(partial_minmax_boxes),
    "exact_minmax": Converter(corner_boxes, needs_spread=True, corner_points=True),
    "oriented": Converter(oriented_boxes, needs_spread=True, oriented=True),
}


def register_converter(name: str, converter: Converter | Callable[[Tensor], Tensor]) -> None:
    """Make a converter, or a plain function of the points, available as `transform_method=name`."""
    if name in CONVERTERS:
        raise ValueError(f"A converter named {name!r} exists. Choose another name.")
    CONVERTERS[name] = converter if isinstance(converter, Converter) else Converter(converter)
