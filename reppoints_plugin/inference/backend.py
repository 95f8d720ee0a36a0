"""What `Detector` needs of a model, whether PyTorch or ONNX Runtime runs it."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..settings import Settings
from .merge import Found


class Limits(NamedTuple):
    """Which detections the model keeps. A limit that the model does not have is None."""

    score_thr: float  # by default the config's, at which AP is measured
    iou: float | None  # the IoU threshold of non-maximum suppression
    max_per_img: int | None
    nms_pre: int | None  # the limit on candidates from each level of the feature pyramid


class Backend(Protocol):
    """A model with its preprocessing, and what its file stores."""

    model: Any
    device: Any
    config: Any  # that of a checkpoint's model; None for an ONNX file
    settings: Settings
    trained_on: Any  # the plain data of a `TrainedOn`
    limits: Limits
    traces: bool  # whether detections have `initial_points` and `cells`
    batch_size: int  # the default for the device

    def prepare(self, image: np.ndarray) -> Any:
        """Turn (H, W, 3) RGB bytes into an input. Several threads may call it at once."""

    def detect(self, inputs: Sequence[Any], limits: Limits) -> list[Found]:
        """Give each input's detections within `limits`, best first."""
