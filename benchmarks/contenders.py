"""The models that benchmarks/accuracy.py compares. Each takes its backbone from the recipe."""

import copy
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mmdet
import torch
from mmdet.registry import HOOKS
from mmengine.config import Config
from mmengine.hooks import Hook

from reppoints_plugin.config.loading import load_config
from reppoints_plugin.ops.group_norm import speed_up_group_norm

PEERS = {
    "mmdet-reppoints": "reppoints/reppoints-moment_r50_fpn-gn_head-gn_1x_coco.py",
    "gfl": "gfl/gfl_r50_fpn_1x_coco.py",
    "tood": "tood/tood_r50_fpn_1x_coco.py",
}
# Our heads, as the shipped config whose head, assigners and thresholds each one takes.
PUBLISHED = {
    "v1": "reppoints-moment_r50_fpn-gn_head-gn_1x_coco",
    "minmax": "reppoints-minmax_r50_fpn-gn_head-gn_1x_coco",
    "partial-minmax": "reppoints-partial-minmax_r50_fpn-gn_head-gn_1x_coco",
    "box": "reppoints-bbox_r50-center_fpn-gn_head-gn-grid_1x_coco",
    "dpool": "reppoints-moment_r50_fpn-gn_head-gn_dpool_1x_coco",
    "improved": "reppoints-improved_r50_fpn_giou_1x_coco",
    "v2": "reppoints-v2_r50_fpn_giou_1x_coco",
    "ours": "reppoints_r50",
}


def use_model(recipe: Config, name: str) -> None:
    """Put a contender's neck and head, at the recipe's width, on the recipe's backbone.

    `name` is one of the tables' names, or any config.
    """
    if name in PEERS:
        source = Config.fromfile(Path(mmdet.__file__).parent / ".mim" / "configs" / PEERS[name])
        source.model.neck.in_channels = [64, 128, 256, 512]
        hooks = [*source.get("custom_hooks", []), dict(type="LevelFieldHook")]
        recipe.custom_hooks = recipe.get("custom_hooks", []) + hooks
    else:
        source = load_config(PUBLISHED.get(name, name))
    model = copy.deepcopy(source.model)
    model.backbone = recipe.model.backbone
    model.neck.out_channels = width = recipe.model.neck.out_channels
    for key in {"in_channels", "feat_channels", "point_feat_channels"} & set(model.bbox_head):
        model.bbox_head[key] = width
    if model.get("roi_head"):
        model.roi_head.fc_channels = 4 * width
        model.roi_head.train_cfg.sampler.num = width
    recipe.model = model


@HOOKS.register_module()
class LevelFieldHook(Hook):
    """Gives an mmdet detector what ours has built in: its memory layout, and full-precision losses.

    Neither changes what it computes. Without the second, mmdet's heads fail under bf16.
    """

    def before_run(self, runner: Any) -> None:
        model = runner.model
        model.backbone.to(memory_format=torch.channels_last)
        speed_up_group_norm(model)
        loss_by_feat: Callable = model.bbox_head.loss_by_feat

        def in_full_precision(*inputs: Any) -> Any:
            def widen(item: Any) -> Any:
                return item.float() if torch.is_tensor(item) else item

            with torch.autocast(model.data_preprocessor.device.type, enabled=False):
                return loss_by_feat(*([widen(item) for item in group] for group in inputs))

        model.bbox_head.loss_by_feat = in_full_precision
