# Plain v1, small enough for a CPU: ResNet-18, 64 channels, 416 pixels, SGD.
_base_ = "../reppoints/reppoints-moment_r50_fpn-gn_head-gn_1x_coco.py"

model = dict(
    backbone=dict(depth=18, init_cfg=dict(checkpoint="hf://timm/resnet18.tv_in1k")),
    neck=dict(out_channels=64),
    bbox_head=dict(in_channels=64, feat_channels=64, point_feat_channels=64),
)

train_dataloader = _base_.train_dataloader
train_dataloader.update(batch_size=4, num_workers=1)
train_dataloader["dataset"]["filter_cfg"] = dict(filter_empty_gt=False)  # they teach background
train_dataloader["dataset"]["pipeline"][2]["scale"] = (416, 416)
val_dataloader = _base_.val_dataloader
val_dataloader["num_workers"] = 1
val_dataloader["dataset"]["pipeline"][1]["scale"] = (416, 416)
test_dataloader = val_dataloader
tta_scales = None

optim_wrapper = dict(clip_grad=dict(max_norm=35, norm_type=2))
auto_scale_lr = dict(base_batch_size=4)
param_scheduler = _base_.param_scheduler
param_scheduler[0]["end"] = 100
