# The reference model for 24 epochs.
_base_ = "./reppoints-moment_r50_fpn-gn_head-gn_1x_coco.py"

train_cfg = dict(max_epochs=24)
param_scheduler = _base_.param_scheduler
param_scheduler[1].update(end=24, milestones=[16, 22])
