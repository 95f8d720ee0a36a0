# The fastest model for a CPU: the sparse head on MobileNetV4-small, at 512 pixels. Needs timm.
_base_ = [
    "../_base_/models/finetune-nano.py",
    "../_base_/data/own_512.py",
    "../_base_/recipes/finetune_muon.py",
    "../_base_/runtime.py",
]

optim_wrapper = dict(
    paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.06, decay_mult=0)))
)
