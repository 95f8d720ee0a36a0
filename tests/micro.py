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
train_dataloader = _base_.train_dataloader
train_dataloader.update(batch_size=2, num_workers=0, persistent_workers=False)
train_dataloader["dataset"]["pipeline"][2]["scale"] = (128, 128)
val_dataloader = _base_.val_dataloader
val_dataloader.update(num_workers=0, persistent_workers=False)
val_dataloader["dataset"]["pipeline"][1]["scale"] = (128, 128)
test_dataloader = val_dataloader
auto_scale_lr = dict(base_batch_size=2)
