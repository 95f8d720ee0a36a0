# Our best head for small sets, on ResNet-18 with 64 channels.
_base_ = "./finetune_r50.py"

model = dict(
    backbone=dict(depth=18, init_cfg=dict(checkpoint="hf://timm/resnet18.tv_in1k")),
    neck=dict(out_channels=64),
    bbox_head=dict(in_channels=64, feat_channels=64, point_feat_channels=64),
)
