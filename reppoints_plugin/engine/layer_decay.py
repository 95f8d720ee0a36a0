"""Layer-wise decay of the learning rate (Clark et al., 2020), for a `VitPyramid`."""

from typing import Any

from mmengine.optim import DefaultOptimWrapperConstructor
from torch import nn

from ..registry import OPTIM_WRAPPER_CONSTRUCTORS


@OPTIM_WRAPPER_CONSTRUCTORS.register_module()
class LayerDecay(DefaultOptimWrapperConstructor):
    """Adds `layer_decay` to `paramwise_cfg`: a block's learning rate divided by the next one's."""

    def add_params(self, params: list[dict], module: nn.Module, *args: Any, **kwargs: Any) -> None:
        """Add a group for each parameter of `module`. mmengine calls this for each submodule."""
        super().add_params(params, module, *args, **kwargs)
        owner: Any = module
        if not hasattr(owner, "depth_of"):
            return
        depths = {weight: owner.depth_of(name) for name, weight in owner.model.named_parameters()}
        decay, top = self.paramwise_cfg.get("layer_decay", 1), len(owner.model.blocks)
        for group in params:
            if (depth := depths.get(group["params"][0])) is not None:
                group["lr"] = group.get("lr", self.base_lr) * decay ** max(top - depth, 0)
