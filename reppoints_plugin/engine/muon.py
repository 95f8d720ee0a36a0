"""Muon (Jordan et al., 2024) for convolution kernels, with AdamW for every other parameter.

Under AdamW, a new head's updates are dominated by a few directions, and its boxes hardly improve
for hundreds of steps: much of a run on a small set. Muon moves every direction at the same pace.
torch's own class takes only 2-D weights, and always uses bf16, which most CPUs emulate slowly.
"""

import math
from collections import defaultdict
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


def orthogonalise(matrices: Tensor) -> Tensor:
    """Keep the singular vectors of matrices (B, M, N), and bring their singular values near 1."""
    if matrices.shape[-2] > matrices.shape[-1]:  # the Gram matrix of the short side is cheaper
        return orthogonalise(matrices.mT).mT
    matrices = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-7)
    for _ in range(_ROUNDS):
        gram = matrices @ matrices.mT
        factor = torch.baddbmm(gram, gram, gram, beta=_CUBIC, alpha=_QUINTIC)
        matrices = torch.baddbmm(matrices, factor, matrices, beta=_LINEAR)
    return matrices


def merge_groups(groups: list[dict]) -> list[dict]:
    """Join parameter groups of equal settings: `paramwise_cfg` makes one for each parameter."""
    settings: list[dict] = []
    weights: list[list[Tensor]] = []
    for group in groups:
        own = dict(group, params=None)
        if own not in settings:
            settings.append(own)
            weights.append([])
        weights[settings.index(own)] += group["params"]
    return [dict(own, params=params) for own, params in zip(settings, weights, strict=True)]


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
        for group in merge_groups(self.param_groups):
            by_shape, others = defaultdict(list), []
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                if group["orthogonal"] and weight.dim() > 1:
                    by_shape[weight.shape].append(weight)
                else:
                    others.append(weight)
            for weights in by_shape.values():
                self._muon(weights, group)
            if others:
                self._adamw(others, group)
        return loss

    def _muon(self, weights: list[Any], group: dict) -> None:
        """Update weights of one shape together."""
        rate, beta = group["lr"], group["betas"][0]
        grads, momenta = [weight.grad for weight in weights], self._states(weights, "momentum")
        torch._foreach_mul_(momenta, beta)
        torch._foreach_add_(momenta, grads)
        nesterov = torch.stack(torch._foreach_add(grads, momenta, alpha=beta))
        directions = orthogonalise(nesterov.flatten(2))
        length = _ADAMW_STEP * math.sqrt(max(directions.shape[1:]))
        updates = directions.reshape(nesterov.shape).to(nesterov.dtype).unbind()
        torch._foreach_mul_(weights, 1 - rate * group["weight_decay"])
        torch._foreach_sub_(weights, updates, alpha=rate * length)

    def _adamw(self, weights: list[Any], group: dict) -> None:
        for weight in weights:
            if not self.state[weight]:
                self.state[weight]["step"] = weight.new_zeros((), dtype=torch.float32)
        adamw(
            weights,
            [weight.grad for weight in weights],
            self._states(weights, "mean"),
            self._states(weights, "square"),
            [],
            self._states(weights, "step"),
            fused=True,
            amsgrad=False,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            lr=group["lr"],
            weight_decay=group["weight_decay"],
            eps=1e-8,
            maximize=False,
        )

    def _states(self, weights: list[Tensor], name: str) -> list[Tensor]:
        """Each weight's state of that name, which starts at zero."""
        for weight in weights:
            if name not in self.state[weight]:
                self.state[weight][name] = torch.zeros_like(weight)
        return [self.state[weight][name] for weight in weights]
