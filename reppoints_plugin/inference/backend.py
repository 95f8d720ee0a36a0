"""What `Detector` needs of a model, whether PyTorch or ONNX Runtime runs it."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from .merge import Found


class Backend(Protocol):
    """A model with its preprocessing, and the settings that it was trained with."""

    model: Any
    device: Any
    classes: tuple[str, ...]
    size: tuple[int, int] | None  # (long, short)
    tile: int | None
    score_thr: float | None  # the threshold with the best F1 on validation
    score_floor: float  # the config's threshold, at which AP is measured
    max_detections: int | None  # the config's limit for an image, if it is known
    traces: bool  # whether detections have `initial_points` and `cells`
    batch_size: int  # a good one for the device

    def prepare(self, image: np.ndarray, name: str = "The image") -> Any:
        """Turn (H, W, 3) RGB bytes into an input. Several threads may call it at once."""

    def detect(self, inputs: Sequence[Any], score_thr: float) -> list[Found]:
        """Give each input's detections that score above `score_thr`, best first."""
