# The fastest model for a CPU: the sparse head on MobileNetV4-small, at 640 pixels.
_base_ = [
    "../_base_/models/finetune-nano.py",
    "../_base_/data/own_640.py",
    "../_base_/recipes/finetune_muon.py",
    "../_base_/runtime.py",
]

images_in_a_run = 28_800
train_cfg = dict(val_interval=4)
optim_wrapper = dict(
    optimizer=dict(lr=5e-3),
    paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.15, orthogonal=True))),
)
