# RepPoints v1 with group norm, on ResNet-18 with 64 channels.
_base_ = "./v1_r50.py"

norm_cfg = dict(type="GN", num_groups=32, requires_grad=True)
model = dict(
    backbone=dict(depth=18, init_cfg=dict(checkpoint="hf://timm/resnet18.tv_in1k")),
    neck=dict(out_channels=64, norm_cfg=norm_cfg),
    bbox_head=dict(in_channels=64, feat_channels=64, point_feat_channels=64, norm_cfg=norm_cfg),
)
