# For your own data on a GPU: the same head and recipe on ResNet-50, 256 channels, 800 pixels.
_base_ = "./reppoints-tiny_r18.py"

model = dict(
    backbone=dict(depth=50, init_cfg=dict(checkpoint="hf://timm/resnet50.tv_in1k")),
    neck=dict(out_channels=256),
    bbox_head=dict(in_channels=256, feat_channels=256, point_feat_channels=256),
)
