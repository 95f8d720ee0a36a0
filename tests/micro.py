# The smallest model that still has every part: a config for tests.
_base_ = "../configs/finetune/reppoints-v1-tiny_r18_adamw.py"

norm_cfg = dict(type="GN", num_groups=4)
model = dict(
    backbone=dict(base_channels=8, frozen_stages=-1, norm_eval=False, init_cfg=None),
    neck=dict(out_channels=16, norm_cfg=norm_cfg),
    bbox_head=dict(
        in_channels=16, feat_channels=16, point_feat_channels=16, stacked_convs=1, norm_cfg=norm_cfg
    ),
)
train_pipeline, test_pipeline = (
    [dict(step, scale=(128, 128)) if step["type"] == "Resize" else step for step in pipeline]
    for pipeline in (_base_.train_pipeline, _base_.test_pipeline)
)
train_dataloader = dict(
    batch_size=2, num_workers=0, persistent_workers=False, dataset=dict(pipeline=train_pipeline)
)
val_dataloader = dict(num_workers=0, persistent_workers=False, dataset=dict(pipeline=test_pipeline))
test_dataloader = val_dataloader
auto_scale_lr = dict(base_batch_size=2)
