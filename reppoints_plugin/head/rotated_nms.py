"""Non-maximum suppression of oriented boxes. Prediction and ONNX files run the same code."""

import torch
from torch import Tensor

from .oriented import hulls_meet, paired_iou


def rotated_nms(
    corners: Tensor, scores: Tensor, groups: Tensor, iou_threshold: Tensor, limit: Tensor
) -> Tensor:
    """Give the indices of the best `limit` boxes (M, 4, 2) that greedy NMS keeps, by exact IoU.

    A box suppresses only boxes of its own group. The two settings are tensors of one value, so
    that they can be inputs of an ONNX graph.
    """
    order = scores.sort(descending=True).indices
    # A trace would unroll the loop for one image. As TorchScript, it becomes ONNX's Loop.
    survivors = torch.jit.script(_survivors) if torch.jit.is_tracing() else _survivors
    kept = survivors(corners.flatten(1)[order], groups[order], iou_threshold, limit)
    return order[(kept > 0) & (kept.cumsum(dim=0) <= limit)]


def _survivors(boxes: Tensor, groups: Tensor, iou_threshold: Tensor, limit: Tensor) -> Tensor:
    """Mark the kept boxes with 1, until the first `limit` are known. The best box comes first.

    Each round takes the best 128 undecided boxes. Those that no better one of them overlaps are
    kept, and suppress the others. A few rounds give what a round for each box would.
    """
    undecided = torch.arange(boxes.shape[0], device=boxes.device)
    kept = torch.zeros_like(groups)
    while undecided.shape[0] > 0:
        rest, best = boxes[undecided], undecided[:128]
        near = hulls_meet(boxes[best].unsqueeze(1), rest) & (best.unsqueeze(1) < undecided)
        pairs = (near & (groups[best].unsqueeze(1) == groups[undecided])).nonzero()
        pairs = pairs[paired_iou(rest[pairs[:, 0]], rest[pairs[:, 1]]) > iou_threshold]
        better, worse = undecided[pairs[:, 0]], undecided[pairs[:, 1]]
        kept = kept.index_fill(0, best, 1).index_fill(0, worse, 0)
        decided = kept.index_fill(0, worse[kept[better] > 0], 1)
        # A box that has `limit` kept ones before it can never be in the result.
        undecided = undecided[((decided == 0) & (kept.cumsum(dim=0) < limit))[undecided]]
    return kept
