"""The parts that a checkpoint's config may name.

To mmengine a config is code. It imports a `type` that it does not know, and some registered
classes run files or download. So a type is admitted only if it is listed for its place.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from mmdet.models import losses

from ..config.parts import is_from_timm
from ..head.assigners import ASSIGNERS
from ..models.timm_backbone import RESNET_KEYS


def _names(mmdet: str, ours: str = "") -> set[str]:
    """Each spelling of these types."""
    spellings = {scope + name for name in mmdet.split() for scope in ("", "mmdet.")}
    return spellings | {f"reppoints_plugin.{name}" for name in ours.split()}


_CONVOLUTIONS = _names("Conv Conv2d ConvWS ConvAWS Conv2dAdaptivePadding DCN DCNv2")
_LOSSES = _names(
    " ".join(n for n in losses.__all__ if n.endswith("Loss")), "SafeGIoULoss OrientedLoss"
)
_ASSIGNERS = _names(" ".join(ASSIGNERS))
_TEST_STEPS = {"mmcv.LoadImageFromFile"} | _names(
    "LoadImageFromFile LoadAnnotations Resize FixScaleResize FixShapeResize Pad PackDetInputs",
    "LoadImageFromFile",
)
_TRAINING_STEPS = _names(
    "RandomFlip RandomResize RandomChoiceResize RandomChoice RandomApply RandomCrop RandomAffine "
    "MinIoURandomCrop Expand Mosaic CachedMosaic MixUp CachedMixUp PhotoMetricDistortion "
    "YOLOXHSVRandomAug FilterAnnotations",
    "RandomZoom RandomRotate",
)

# By the key that holds the part. No argument of these reads a file or uses the network, once
# `stored_config` has cleared those that name initial weights.
_PARTS = {
    "model": _names(
        "RepPointsDetector SingleStageDetector ATSS FCOS GFL RetinaNet TOOD", "RepPointsDetector"
    ),
    "data_preprocessor": _names("DetDataPreprocessor"),
    "backbone": _names(
        "ResNet ResNetV1d ResNeXt Res2Net ResNeSt RegNet HRNet MobileNetV2 EfficientNet Darknet "
        "CSPDarknet CSPNeXt SwinTransformer PyramidVisionTransformer PyramidVisionTransformerV2",
        "TimmBackbone VitPyramid",
    ),
    "neck": _names("FPN PAFPN HRFPN BFP ChannelMapper CSPNeXtPAFPN YOLOXPAFPN"),
    "bbox_head": _names(
        "RepPointsHead ATSSHead FCOSHead GFLHead RetinaHead TOODHead", "RepPointsHead"
    ),
    "roi_head": _names("", "DeformRoIHead"),
    "norm_cfg": _names("BN BN2d SyncBN FrozenBN GN LN IN"),
    "act_cfg": _names("ReLU ReLU6 LeakyReLU GELU SiLU Swish HSwish"),
    "conv_cfg": _CONVOLUTIONS,
    "dcn": _CONVOLUTIONS,
    "loss": _LOSSES,
    "assigner": _ASSIGNERS,
    "initial_assigner": _ASSIGNERS,
    "iou_calculator": _names("BboxOverlaps2D"),
    "sampler": _names("RandomSampler PseudoSampler"),
    "anchor_generator": _names("AnchorGenerator"),
    "bbox_coder": _names("DeltaXYWHBBoxCoder DistancePointBBoxCoder"),
    "nms": {"nms", "soft_nms"},  # mmcv evaluates this name as Python
    "pipeline": _TEST_STEPS,
}
# A resumed run may have these too. Whatever a shipped config has ever trained with stays listed.
_RECIPE_PARTS = _PARTS | {
    **dict.fromkeys(("pipeline", "switch_pipeline", "transforms"), _TEST_STEPS | _TRAINING_STEPS),
    "resize_type": _TEST_STEPS,
    "batch_augments": _names("BatchSyncRandomResize BatchFixedSizePad"),
    "sampler": _PARTS["sampler"] | _names("DefaultSampler"),
    "batch_sampler": _names("AspectRatioBatchSampler"),
    "optimizer": _names("SGD Adam AdamW", "Muon"),
    "constructor": _names("DefaultOptimWrapperConstructor", "LayerDecay"),
    "clip_grad": {"norm", "value"},
    "param_scheduler": _names(
        "LinearLR ConstantLR MultiStepLR StepLR CosineAnnealingLR OneCycleLR"
    ),
    "custom_hooks": _names("EMAHook PipelineSwitchHook YOLOXModeSwitchHook"),
    "ema_type": _names("ExponentialMovingAverage ExpMomentumEMA MomentumAnnealingEMA"),
}
# Beside these, a timm option may hold numbers only, so that it can name no file and no address.
_TIMM_TEXT = {"type", "model_name", "act_layer", "norm_layer", "global_pool", "pad_type"}


def is_recipe_hook(hook: Any) -> bool:
    """Whether a custom hook is one of those that change what is learned."""
    return str(hook.get("type")) in _RECIPE_PARTS["custom_hooks"]


def unadmitted(value: Any, place: str, trusted: Sequence[Any] | None = None) -> Iterator[Any]:
    """Yield what is not admitted in the part of a config that lies under the key `place`.

    Args:
        trusted: For resuming, the entries of the config that the user named. These pass as they
            stand, and so do the parts that training needs.
    """
    parts = _PARTS if trusted is None else _RECIPE_PARTS
    admitted = parts.get("loss" if "loss_" in place else place, ())
    if place in ("resize_type", "ema_type", "constructor") and str(value) not in admitted:
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from unadmitted(item, place, trusted)
    elif isinstance(value, dict) and value not in (trusted or ()):
        if "type" in value and str(value["type"]) not in admitted:
            yield value["type"]
        if is_from_timm(value):
            yield from _unadmitted_for_timm(value)
        for key, item in value.items():
            yield from unadmitted(item, str(key), trusted)


def _unadmitted_for_timm(backbone: dict[str, Any]) -> Iterator[Any]:
    # With a prefix such as `hf-hub:` or `local-dir:`, timm reads the architecture from there.
    if not re.fullmatch(r"[\w.-]+", str(backbone.get("model_name"))):
        yield backbone.get("model_name")
    for key, value in backbone.items():
        if key not in {*_TIMM_TEXT, *RESNET_KEYS} and not _is_numbers(value):
            yield key


def _is_numbers(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_numbers, value))
    return value is None or isinstance(value, int | float)
