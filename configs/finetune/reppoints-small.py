# More accurate than nano, and half as fast: the sparse head on EfficientNet-Lite0, at 640 pixels.
_base_ = [
    "../_base_/models/finetune-nano.py",
    "../_base_/data/own_640.py",
    "../_base_/recipes/finetune_muon.py",
    "../_base_/runtime.py",
]

model = dict(
    backbone=dict(model_name="efficientnet_lite0.ra_in1k"),
    neck=dict(out_channels=64),
    bbox_head=dict(in_channels=64, feat_channels=64, point_feat_channels=64),
)
images_in_a_run = 21_600
train_cfg = dict(val_interval=4)
optim_wrapper = dict(
    paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.1, orthogonal=True)))
)
