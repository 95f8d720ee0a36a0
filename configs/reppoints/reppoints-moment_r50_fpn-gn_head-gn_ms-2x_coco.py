# 24 epochs of multi-scale training: the short side is 480 to 960 pixels.
_base_ = "./reppoints-moment_r50_fpn-gn_head-gn_2x_coco.py"

train_dataloader = _base_.train_dataloader
train_dataloader["dataset"]["pipeline"][2] = dict(
    type="RandomResize", scale=[(1333, 480), (1333, 960)], keep_ratio=True
)
