"""Muon (Jordan et al., 2024) for convolution kernels, with AdamW for every other parameter.

Under AdamW, a new head's updates are dominated by a few directions, and its boxes hardly improve
for hundreds of steps: much of a run on a small set. Muon moves every direction at the same pace.
torch's own class takes only 2-D weights, and works in bf16, which most CPUs emulate slowly.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from ..registry import OPTIMIZERS

# The odd polynomial of Jordan et al. Five rounds of it lift singular values to about 0.7-1.2.
_LINEAR, _CUBIC, _QUINTIC = 3.4445, -4.7750, 2.0315
_ROUNDS = 5
_ADAMW_STEP = 0.2  # the root mean square of a typical AdamW update (Liu et al., 2025)


def orthogonalise(matrix: Tensor) -> Tensor:
    """Keep a matrix's singular vectors, and bring its singular values near 1."""
    if matrix.shape[0] > matrix.shape[1]:  # the Gram matrix of the short side is cheaper
        return orthogonalise(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(_ROUNDS):
        gram = matrix @ matrix.T
        matrix = _LINEAR * matrix + (_CUBIC * gram + _QUINTIC * gram @ gram) @ matrix
    return matrix


@OPTIMIZERS.register_module()
class Muon(torch.optim.Optimizer):
    """One rate and one decoupled weight decay serve both kinds of update.

    Args:
        betas: AdamW's. The first is also Muon's momentum.
        orthogonal: whether weights of two or more dimensions take Muon's update. Turn it off for
            a part of the model in `paramwise_cfg.custom_keys`.
    """

    def __init__(
        self,
        params: Any,
        lr: float = 3e-3,
        weight_decay: float = 0.05,
        betas: tuple[float, float] = (0.9, 0.999),
        orthogonal: bool = True,
    ) -> None:
        # `fused` has torch restore the step counts on their parameters' device.
        settings = dict(weight_decay=weight_decay, betas=betas, orthogonal=orthogonal, fused=True)
        super().__init__(params, dict(settings, lr=lr))

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update every parameter that has a gradient."""
        loss = torch.enable_grad()(closure)() if closure else None
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    update = _muon if group["orthogonal"] and weight.dim() > 1 else _adamw
                    update(weight, weight.grad, self.state[weight], group)
        return loss


def _muon(weight: Tensor, grad: Tensor, state: dict, group: dict) -> None:
    if not state:
        state["momentum"] = torch.zeros_like(weight)
    rate, beta = group["lr"], group["betas"][0]
    ahead = grad + beta * state["momentum"].mul_(beta).add_(grad)  # Nesterov's
    direction = orthogonalise(ahead.flatten(1))
    length = _ADAMW_STEP * math.sqrt(max(direction.shape))
    weight.mul_(1 - rate * group["weight_decay"])
    weight.sub_(direction.reshape(weight.shape), alpha=rate * length)


def _adamw(weight: Tensor, grad: Tensor, state: dict, group: dict) -> None:
    if not state:
        state["step"] = weight.new_zeros((), dtype=torch.float32)
        state["mean"], state["square"] = torch.zeros_like(weight), torch.zeros_like(weight)
    adamw(
        [weight],
        [grad],
        [state["mean"]],
        [state["square"]],
        [],
        [state["step"]],
        fused=True,
        amsgrad=False,
        beta1=group["betas"][0],
        beta2=group["betas"][1],
        lr=group["lr"],
        weight_decay=group["weight_decay"],
        eps=1e-8,
        maximize=False,
    )
