"""Fits a config to a backbone that has no pretrained weights."""

from typing import Any

from mmengine.config import Config

from .parts import as_list, is_from_timm, is_type

# The `lr_mult` of a pretrained backbone in shipped configs. Any other value is the user's choice.
SHIPPED_SHARES = (0.01, 0.02, 0.1, 0.15)


def fit_untrained_backbone(config: Config, has_weights: bool) -> str:
    """Undo the settings that protect pretrained weights, if there are none, and say so.

    `has_weights` is for a run that starts from a checkpoint. The config's `from_scratch` overrides.
    """
    backbone = config.model.get("backbone") or {}
    untrained = not (has_weights or _is_pretrained(backbone) or config.model.get("init_cfg"))
    if not config.setdefault("from_scratch", untrained):
        return ""
    changes = []
    paramwise = config.optim_wrapper.get("paramwise_cfg") or {}
    keys = paramwise.get("custom_keys") or {}
    own = keys.get("backbone") or keys.get("backbone.model") or {}
    if own.get("lr_mult") in SHIPPED_SHARES:
        del own["lr_mult"]
        own.pop("orthogonal", None)
        paramwise.pop("layer_decay", None)
        changes.append("the full learning rate")
    if backbone.get("frozen_stages", -1) >= 0 and not is_type(backbone, "TimmBackbone"):
        backbone["frozen_stages"] = -1
        changes.append("no frozen stages")
    if backbone.get("freeze_stem"):
        backbone["freeze_stem"] = False
        changes.append("no frozen stem")
    if backbone.get("norm_eval", is_type(backbone, "TimmBackbone")):
        backbone["norm_eval"] = False
        changes.append("trainable batch normalisation")
    if not changes:
        return ""
    return (
        f"The backbone has no pretrained weights, so it trains with {', '.join(changes)}. To keep "
        "the config's settings, set from_scratch=False."
    )


def _is_pretrained(backbone: Any) -> bool:
    if is_from_timm(backbone):
        return bool(backbone.get("pretrained", True) or backbone.get("checkpoint_path"))
    loads = any("checkpoint" in entry for entry in as_list(backbone.get("init_cfg")))
    return loads or bool(backbone.get("pretrained"))
