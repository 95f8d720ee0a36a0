# The sparse head on MobileNetV4-small, with three levels. An export folds all of its norms away.
_base_ = "./finetune_r50.py"

model = dict(
    backbone=dict(
        _delete_=True,
        type="reppoints_plugin.TimmBackbone",
        model_name="mobilenetv4_conv_small.e2400_r224_in1k",
        norm_eval=False,
        freeze_stem=True,
        bn_momentum=0.02,  # batches of 4 give noisy statistics, so average more of them
    ),
    neck=dict(
        out_channels=48,
        num_outs=3,
        add_extra_convs=False,
        norm_cfg=dict(_delete_=True, type="BN"),
    ),
    bbox_head=dict(
        sparse=True,
        in_channels=48,
        feat_channels=48,
        point_feat_channels=96,
        stacked_convs=2,
        norm_cfg=None,  # the levels share the tower, and a batch norm would mix their statistics
    ),
    # These backbones see little around a cell at stride 8, so larger objects go to coarser levels.
    train_cfg=dict(init=dict(assigner=dict(scale=4))),
)
