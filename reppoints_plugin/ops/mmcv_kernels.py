"""The functions of mmcv's compiled extension that RepPoints models need, in plain PyTorch.

mmcv fixes their names and arguments, and expects most to write into tensors that it passes.
"""

from typing import Any

import numpy as np
import torch
import torchvision.ops
from torch import Tensor
from torch.nn import functional as F

from .deform_conv import deform_conv2d

__all__ = [
    "deform_conv_backward_input",
    "deform_conv_backward_parameters",
    "deform_conv_forward",
    "modulated_deform_conv_backward",
    "modulated_deform_conv_forward",
    "nms",
    "sigmoid_focal_loss_backward",
    "sigmoid_focal_loss_forward",
    "softnms",
]

_PLAIN_GEOMETRY = (("dH", "dW"), ("padH", "padW"), ("dilationH", "dilationW"))
_MODULATED_GEOMETRY = (("stride_h", "stride_w"), ("pad_h", "pad_w"), ("dilation_h", "dilation_w"))


def _widened(boxes: Tensor, offset: int) -> Tensor:
    """With `offset=1`, mmcv counts a box's last pixel into its width and height."""
    return torch.cat([boxes[:, :2], boxes[:, 2:] + offset], dim=1).float()


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    """Give the indices that greedy suppression keeps, best first."""
    return torchvision.ops.nms(_widened(boxes, offset), scores.float(), iou_threshold)


def softnms(
    boxes: Tensor,
    scores: Tensor,
    dets: Tensor,
    iou_threshold: float,
    sigma: float,
    min_score: float,
    method: int,
    offset: int,
) -> Tensor:
    """Soft-NMS (Bodla et al., 2017). Methods 0, 1 and 2 are hard, linear and Gaussian."""
    corners, current = _widened(boxes, offset).numpy(), scores.float().numpy().copy()
    areas = (corners[:, 2:] - corners[:, :2]).prod(axis=1)
    left, kept = np.arange(len(corners)), []
    while len(left):
        best = left[current[left].argmax()]
        kept.append(best)
        left = left[left != best]
        low = np.maximum(corners[left, :2], corners[best, :2])
        high = np.minimum(corners[left, 2:], corners[best, 2:])
        shared = (high - low).clip(min=0).prod(axis=1)
        iou = shared / (areas[left] + areas[best] - shared).clip(min=1e-12)
        if method == 2:
            current[left] *= np.exp(-(iou**2) / sigma)
        else:
            current[left] *= np.where(iou >= iou_threshold, (1 - iou) if method else 0, 1)
        left = left[current[left] >= min_score]
    index = torch.from_numpy(np.array(kept, dtype=np.int64))
    dets[: len(index), :4] = boxes[index]
    dets[: len(index), 4] = torch.from_numpy(current)[index]
    return index


def _convolve(
    maps: Tensor, offset: Tensor, weight: Tensor, mask: Tensor | None = None, **options: Any
) -> Tensor:
    names = _PLAIN_GEOMETRY if mask is None else _MODULATED_GEOMETRY
    stride, padding, dilation = ((options[y], options[x]) for y, x in names)
    if not maps.is_cuda:
        return deform_conv2d(maps, offset, weight, stride, padding, dilation, mask)
    # torchvision has no bf16 kernel, and in a backward pass no autocast widens its inputs.
    dtype = torch.promote_types(maps.dtype, torch.float32)
    maps, offset, weight = maps.to(dtype), offset.to(dtype), weight.to(dtype)
    mask = None if mask is None else mask.to(dtype)
    return torchvision.ops.deform_conv2d(
        maps, offset, weight, None, stride, padding, dilation, mask
    )


def _gradients(
    upstream: Tensor, inputs: list[Tensor], wanted: list[int], options: dict[str, Any]
) -> tuple[Tensor, ...]:
    """Differentiate `_convolve(*inputs)` by the inputs whose positions are `wanted`."""
    leaves = [value.detach().requires_grad_(i in wanted) for i, value in enumerate(inputs)]
    with torch.enable_grad():
        output = _convolve(*leaves, **options)
    return torch.autograd.grad(output, [leaves[i] for i in wanted], upstream)


def deform_conv_forward(
    maps: Tensor, weight: Tensor, offset: Tensor, output: Tensor, *_: Tensor, **options: Any
) -> None:
    """Write the convolution into `output`."""
    output.copy_(_convolve(maps, offset, weight, **options))


def deform_conv_backward_input(
    maps: Tensor,
    offset: Tensor,
    upstream: Tensor,
    by_maps: Tensor,
    by_offset: Tensor,
    weight: Tensor,
    *_: Tensor,
    **options: Any,
) -> None:
    """Write the gradients of the maps and the offsets."""
    gradients = _gradients(upstream, [maps, offset, weight], [0, 1], options)
    by_maps.copy_(gradients[0])
    by_offset.copy_(gradients[1])


def deform_conv_backward_parameters(
    maps: Tensor, offset: Tensor, upstream: Tensor, by_weight: Tensor, *_: Tensor, **options: Any
) -> None:
    """Write the gradient of the kernel."""
    # mmcv does not pass the kernel. The output is linear in it, so any kernel gives this gradient.
    (gradient,) = _gradients(upstream, [maps, offset, torch.zeros_like(by_weight)], [2], options)
    by_weight.add_(gradient, alpha=options["scale"])


def modulated_deform_conv_forward(*tensors: Tensor, **options: Any) -> None:
    """Write the masked convolution, plus its bias, into the output."""
    maps, weight, bias, _, offset, mask, output, _ = tensors
    output.copy_(_convolve(maps, offset, weight, mask, **options))
    if options["with_bias"]:
        output += bias[:, None, None]


def modulated_deform_conv_backward(*tensors: Tensor, **options: Any) -> None:
    """Write the gradients of the maps, kernel, bias, offsets and mask."""
    maps, weight, _, _, offset, mask, _ = tensors[:7]
    by_maps, by_weight, by_bias, by_offset, by_mask, upstream = tensors[7:]
    gradients = _gradients(upstream, [maps, offset, weight, mask], [0, 1, 2, 3], options)
    for target, gradient in zip((by_maps, by_offset, by_weight, by_mask), gradients, strict=True):
        target.copy_(gradient)
    if options["with_bias"]:
        by_bias.copy_(upstream.sum(dim=(0, 2, 3)))


def _focal_loss(logits: Tensor, labels: Tensor, weight: Tensor, **options: float) -> Tensor:
    classes = logits.shape[1]
    targets = F.one_hot(labels, classes + 1)[:, :classes].to(logits.dtype)
    loss = torchvision.ops.sigmoid_focal_loss(logits, targets, options["alpha"], options["gamma"])
    # mmcv weights a row by its label's class. Background has no entry, and keeps weight 1.
    return loss * F.pad(weight, (0, 1), value=1)[labels, None] if weight.numel() else loss


def sigmoid_focal_loss_forward(
    logits: Tensor, labels: Tensor, weight: Tensor, output: Tensor, **options: float
) -> None:
    """Write the loss of each logit (N, C). The label C means background."""
    output.copy_(_focal_loss(logits, labels, weight, **options))


def sigmoid_focal_loss_backward(
    logits: Tensor, labels: Tensor, weight: Tensor, by_logits: Tensor, **options: float
) -> None:
    """Write the derivative of each logit's loss."""
    leaf = logits.detach().requires_grad_()
    with torch.enable_grad():
        total = _focal_loss(leaf, labels, weight, **options).sum()
    by_logits.copy_(torch.autograd.grad(total, leaf)[0])
