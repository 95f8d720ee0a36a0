# What `reppoints demo` trains: a narrow ResNet from scratch, on 160-pixel images, with no download.
_base_ = "./reppoints-tiny_r18.py"

norm_cfg = dict(type="GN", num_groups=8)
model = dict(
    backbone=dict(base_channels=16, frozen_stages=-1, norm_eval=False, init_cfg=None),
    neck=dict(out_channels=32, num_outs=3, norm_cfg=norm_cfg),
    bbox_head=dict(
        in_channels=32, feat_channels=32, point_feat_channels=32, stacked_convs=2, norm_cfg=norm_cfg
    ),
)
train_dataloader = _base_.train_dataloader
train_dataloader.update(num_workers=0, persistent_workers=False)
train_dataloader["dataset"]["pipeline"][2]["scale"] = (160, 160)
val_dataloader = _base_.val_dataloader
val_dataloader.update(num_workers=0, persistent_workers=False)
val_dataloader["dataset"]["pipeline"][1]["scale"] = (160, 160)
test_dataloader = val_dataloader
optim_wrapper = dict(paramwise_cfg=None)  # nothing is pretrained, so Muon takes every layer
