"""A detector's loss and candidates through `torch.compile`, with CUDA graphs on a GPU."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from mmdet.structures import DetDataSample
from torch import Tensor
from torch.nn import functional as F

from ..errors import UserError, first_line
from ..head.point_sets import Candidates, FirstPass
from ..head.targets import Targets, image_sizes, pad_sizes, pad_targets
from ..ops.devices import autocast_dtype, to_device
from ..ops.kernels import PLAIN, kernels_for
from .buckets import ALIGNMENT, Cropped, bucket_count, bucket_shape, can_crop

_MAX_GRAPHS = 64  # torch's default of 8 would leave some buckets uncompiled


def compile_model(model: Any, **options: Any) -> None:
    """Compile all of our detector, or the backbone and the neck of one of mmdet's."""
    if hasattr(model, "use_compiler"):
        model.use_compiler(**options)
    else:
        model.extract_feat = torch.compile(model.extract_feat, **options)
    if "backend" not in options:
        _require_compiler(next(model.parameters()).device)


def _require_compiler(device: torch.device) -> None:
    """Compile one addition, so that a missing tool is named now, and not in the first step."""
    try:
        torch.compile(lambda values: values + 1)(torch.zeros(8, device=device))
    except RuntimeError as error:
        tool = "Triton" if device.type == "cuda" else "a C++ compiler"
        raise UserError(
            f"--compile does not work on {device.type} here ({first_line(error)}). "
            f"It needs {tool}. Install that, or leave --compile out."
        ) from error


class Compiled:
    """Pads each batch to its bucket, and runs that bucket's graph. It holds no weights."""

    def __init__(self, options: dict[str, Any]) -> None:
        self.options = options
        self._functions: dict[tuple[Callable, bool], tuple[Callable, bool]] = {}

    def loss(self, model: Any, images: Tensor, samples: list[DetDataSample]) -> dict[str, Tensor]:
        """Give the detector's losses."""
        # A CUDA graph's next run overwrites its outputs: losses, which hooks may keep, and any
        # gradients that are still accumulating.
        for parameter in model.parameters():
            if parameter.grad is not None:
                parameter.grad = parameter.grad.clone()
        losses = self._run(_loss, model, images, pad_targets(samples, bucket_count))
        return {name: value.clone() for name, value in losses.items()}

    def candidates(self, model: Any, images: Tensor, samples: list[DetDataSample]) -> Candidates:
        """Give the head's candidates, which last until the next call."""
        sizes = image_sizes(samples, images.device), pad_sizes(samples, images.device)
        return self._run(_candidates, model, images, *sizes, model.bbox_head.test_cfg.nms_pre)

    def _run(self, function: Callable, model: Any, images: Tensor, *arguments: Any) -> Any:
        if (function, model.training) not in self._functions:
            self._functions[function, model.training] = self._compile(function, model, images)
        compiled, crops = self._functions[function, model.training]
        (height, width), extent = images.shape[2:], None
        if crops and height % ALIGNMENT == width % ALIGNMENT == 0:
            full_height, full_width = bucket_shape(height, width)
            images = F.pad(images, (0, full_width - width, 0, full_height - height))
            extent = to_device((width, height), images.device)
        torch.compiler.cudagraph_mark_step_begin()
        with torch._dynamo.config.patch(recompile_limit=_MAX_GRAPHS):
            return compiled(model, images, extent, *arguments)

    def _compile(self, function: Callable, model: Any, images: Tensor) -> tuple[Callable, bool]:
        """Give the compiled function, and whether its batches can be padded."""
        crops = can_crop(model.backbone, model.neck, model.bbox_head)
        # Without buckets, torch makes the sizes variable once it has seen a second one.
        options: dict[str, Any] = {"dynamic": False if crops else None, **self.options}
        # The kernels check themselves here, as they may not while a graph is being recorded.
        dtype = autocast_dtype(images.device) or images.dtype
        channels = model.bbox_head.reppoints_cls_conv.in_channels
        never_waits = kernels_for(images.device, dtype, channels) is not PLAIN
        if never_waits and not {"mode", "options", "backend"} & options.keys():
            options["mode"] = "reduce-overhead"
        return torch.compile(function, **options), crops


def _first_pass(model: Any, images: Tensor, extent: Tensor | None) -> FirstPass:
    shape = images.shape[2], images.shape[3]
    with nullcontext() if extent is None else Cropped(shape, extent):
        feats = model.extract_feat(images)
        model.bbox_head.check_strides(feats, shape)
        return model.bbox_head.first_pass(feats, extent)


def _loss(model: Any, images: Tensor, extent: Tensor | None, targets: Targets) -> dict[str, Tensor]:
    return model.bbox_head.loss_from(_first_pass(model, images, extent), targets)


def _candidates(
    model: Any, images: Tensor, extent: Tensor | None, sizes: Tensor, padded: Tensor, nms_pre: int
) -> Candidates:
    first = _first_pass(model, images, extent)
    return model.bbox_head.candidates(first, sizes, padded, nms_pre, score_thr=0.0)
