# The sparse head on MobileNetV4-small, with three levels. An export folds all of its norms away.
_base_ = "./finetune_r50.py"

model = dict(
    backbone=dict(
        _delete_=True,
        type="reppoints_plugin.TimmBackbone",
        model_name="mobilenetv4_conv_small.e2400_r224_in1k",
        norm_eval=False,
    ),
    neck=dict(
        out_channels=64,
        num_outs=3,
        add_extra_convs=False,
        norm_cfg=dict(_delete_=True, type="BN"),
        act_cfg=dict(type="ReLU"),
    ),
    bbox_head=dict(
        sparse=True,
        in_channels=64,
        feat_channels=64,
        point_feat_channels=64,
        stacked_convs=1,
        norm_cfg=None,  # the levels share the tower, and a batch norm would mix their statistics
    ),
)
