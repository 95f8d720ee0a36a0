# The model of `reppoints demo`: a narrow ResNet at 160 pixels, with no pretrained weights.
_base_ = [
    "../_base_/models/finetune-tiny_r18.py",
    "../_base_/data/shapes_160.py",
    "../_base_/recipes/finetune_muon.py",
    "../_base_/runtime.py",
]

norm_cfg = dict(type="GN", num_groups=8)
model = dict(
    backbone=dict(base_channels=16, frozen_stages=-1, norm_eval=False, init_cfg=None),
    neck=dict(out_channels=32, num_outs=3, norm_cfg=norm_cfg),
    bbox_head=dict(
        in_channels=32, feat_channels=32, point_feat_channels=32, stacked_convs=2, norm_cfg=norm_cfg
    ),
)
train_cfg = dict(max_epochs=12)
optim_wrapper = dict(paramwise_cfg=None)  # nothing is pretrained, so Muon takes every layer
