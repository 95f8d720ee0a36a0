# Improved v1 with GIoU, for 24 epochs of multi-scale training.
_base_ = "./reppoints-improved_r50_fpn_giou_1x_coco.py"

train_cfg = dict(max_epochs=24)
param_scheduler = _base_.param_scheduler
param_scheduler[1].update(end=24, milestones=[16, 22])
train_dataloader = _base_.train_dataloader
train_dataloader["dataset"]["pipeline"][2] = dict(
    type="RandomResize", scale=[(1333, 480), (1333, 960)], keep_ratio=True
)
