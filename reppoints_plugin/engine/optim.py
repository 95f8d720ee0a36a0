"""The optimiser's step: fused, in mixed precision on any device, and with no wait for it."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from mmengine import optim
from torch import Tensor, nn

from ..config.parts import as_list, is_type
from ..ops.devices import amp_dtype
from .muon import merge_groups

_FUSED = (torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW)


class OptimWrapper(optim.OptimWrapper):
    """Stands in for mmengine's two wrappers, and takes their arguments.

    Args:
        dtype: The type of the forward pass, if it is not fp32. Only fp16 scales the loss.
        loss_scale: "dynamic", a fixed scale, or the arguments of torch's `GradScaler`.
    """

    def __init__(
        self,
        optimizer: torch.optim.Optimizer,
        device: torch.device,
        dtype: torch.dtype | str | None = None,
        loss_scale: str | float | dict = "dynamic",
        **options: Any,
    ) -> None:
        super().__init__(optimizer, **options)
        self.device = device
        self.dtype = getattr(torch, dtype) if isinstance(dtype, str) else dtype
        self.fixed_scale = float(loss_scale) if isinstance(loss_scale, int | float) else None
        scaling = dict(loss_scale) if isinstance(loss_scale, dict) else {}
        if self.fixed_scale:
            scaling["init_scale"] = self.fixed_scale
        scaling.setdefault("enabled", self.dtype == torch.float16)
        self.loss_scaler = torch.amp.GradScaler(device.type, **scaling)
        self.logged: dict[str, Tensor] = {}  # the latest gradient norm, still on the device
        _start_momentum(optimizer)

    @contextmanager
    def optim_context(self, model: nn.Module) -> Iterator[None]:
        """The context of the forward pass."""
        precision = torch.autocast(self.device.type, self.dtype, enabled=self.dtype is not None)
        with super().optim_context(model), precision:
            yield

    def backward(self, loss: Tensor, **options: Any) -> None:
        """Compute the gradients."""
        super().backward(self.loss_scaler.scale(loss), **options)

    def step(self, **options: Any) -> None:
        """Clip the gradients and update the weights, unless fp16 overflowed."""
        optimizer, groups = self.optimizer, self.optimizer.param_groups
        if self.clip_grad_kwargs:
            self.loss_scaler.unscale_(optimizer)
            weights = [weight for group in groups for weight in group["params"]]
            if (norm := self.clip_func(weights, **self.clip_grad_kwargs)) is not None:
                self.logged = {self.grad_name: norm}
        if type(optimizer) in _FUSED:  # they launch kernels for each group
            optimizer.param_groups = merge_groups(groups)
        try:
            # Muon's matrix products need only bf16, in which they are three times as fast.
            with torch.autocast(self.device.type, self.dtype, self.dtype == torch.bfloat16):
                self.loss_scaler.step(optimizer, **options)
        finally:
            optimizer.param_groups = groups
        self.loss_scaler.update(self.fixed_scale)

    def state_dict(self) -> dict:
        """The state of the optimiser and the scaler."""
        return dict(super().state_dict(), loss_scaler=self.loss_scaler.state_dict())

    def load_state_dict(self, state_dict: dict) -> None:
        """Continue from a state that any device saved, in any precision."""
        if scaler := state_dict.pop("loss_scaler", None):
            self.loss_scaler.load_state_dict(scaler)
        # These say how to compute the step here, and where torch is to put the step counts.
        for saved, own in zip(state_dict["param_groups"], self.optimizer.param_groups, strict=True):
            saved.update({key: own[key] for key in ("fused", "foreach") if key in own})
        super().load_state_dict(state_dict)
        _start_momentum(self.optimizer)
        # Fused kernels assume that a state has its parameter's memory layout.
        for weight, moments in self.optimizer.state.items():
            for name, value in moments.items():
                if torch.is_tensor(value) and value.dim() == 4:
                    moments[name] = torch.empty_like(weight).copy_(value)


def _start_momentum(optimizer: torch.optim.Optimizer) -> None:
    """Fused SGD would fill no buffer in a first step that fp16 skips, nor for a late gradient."""
    for group in optimizer.param_groups:
        if type(optimizer) is torch.optim.SGD and group["fused"] and group["momentum"]:
            for weight in (weight for weight in group["params"] if weight.requires_grad):
                optimizer.state[weight].setdefault("momentum_buffer", torch.zeros_like(weight))


def for_device(wrapper: Any, device: torch.device) -> Any:
    """Give the config of our wrapper for that of either of mmengine's. Leave any other alone."""
    if not (isinstance(wrapper, dict) and isinstance(wrapper.get("optimizer"), dict)):
        return wrapper
    mixed = is_type(wrapper, "AmpOptimWrapper")
    if "type" in wrapper and not (mixed or is_type(wrapper, "OptimWrapper")):
        return wrapper
    optimizer = dict(wrapper["optimizer"])
    fusable = any(is_type(optimizer, kind.__name__) for kind in _FUSED)
    # With dampening, SGD's first momentum does not follow from a buffer of zeros.
    if fusable and not (optimizer.get("dampening") or "foreach" in optimizer):
        optimizer.setdefault("fused", device.type in ("cpu", "cuda"))
    dtype = (wrapper.get("dtype") or amp_dtype(device)) if mixed else None
    return dict(wrapper, type=OptimWrapper, optimizer=optimizer, device=device, dtype=dtype)


def fit_rate(wrapper: Any, schedulers: Any, scaling: dict, batch: int) -> str:
    """Fit the learning rates to a step of `batch` images as `auto_scale_lr` asks, and say how."""
    base, factor, notice = scaling.get("base_batch_size", batch), 1.0, ""
    if base != batch and scaling.get("enable"):
        # Adam's step does not grow with the gradient, so its rate follows the square root.
        linear = isinstance(wrapper.optimizer, torch.optim.SGD)
        factor = batch / base if linear else math.sqrt(batch / base)
        notice = f"The batch size is {batch} instead of {base}, "
        notice += f"so the learning rate is scaled by {factor:.3g}."
    elif base != batch:
        notice = (
            f"The batch size is {batch}, but the learning rate was chosen for {base}. To scale the "
            "learning rate, add --auto-scale-lr."
        )
    for group in wrapper.param_groups:
        group["lr"] *= factor
    # One peak for all groups would undo both this and every lr_mult.
    for scheduler in as_list(schedulers):
        if is_type(scheduler, "OneCycleLR") and isinstance(scheduler.get("eta_max"), int | float):
            peak = scheduler["eta_max"] / wrapper.defaults["lr"]
            scheduler["eta_max"] = [peak * group["lr"] for group in wrapper.param_groups]
    return notice
