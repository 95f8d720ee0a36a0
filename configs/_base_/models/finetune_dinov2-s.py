# Our best head for small sets, on a pyramid from DINOv2-S with 64 channels.
_base_ = "./finetune_r50.py"

model = dict(
    backbone=dict(
        _delete_=True,
        type="reppoints_plugin.VitPyramid",
        model_name="vit_small_patch14_reg4_dinov2.lvd142m",
        frozen_stages=6,
    ),
    neck=dict(out_channels=64, add_extra_convs="on_output"),
    bbox_head=dict(in_channels=64, feat_channels=64, point_feat_channels=64),
)
