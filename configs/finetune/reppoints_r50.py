# For your own data on a GPU: the same head on ResNet-50, at full width and size.
_base_ = "./reppoints-tiny_r18.py"

model = dict(
    backbone=dict(depth=50, init_cfg=dict(checkpoint="hf://timm/resnet50.tv_in1k")),
    neck=dict(out_channels=256),
    bbox_head=dict(in_channels=256, feat_channels=256, point_feat_channels=256),
)
train_dataloader = _base_.train_dataloader
train_dataloader["num_workers"] = 2
train_dataloader["dataset"]["pipeline"][2]["scale"] = (1333, 800)
val_dataloader = _base_.val_dataloader
val_dataloader["dataset"]["pipeline"][1]["scale"] = (1333, 800)
test_dataloader = val_dataloader
optim_wrapper = dict(optimizer=dict(lr=5e-3))  # at four times the width, steps of equal norm
