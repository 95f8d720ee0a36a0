# RepPoints v2 with GIoU, for 24 epochs of multi-scale training.
_base_ = [
    "../_base_/models/improved-giou_r50.py",
    "../_base_/data/coco_ms.py",
    "../_base_/recipes/sgd_2x.py",
    "../_base_/runtime.py",
]

model = dict(bbox_head=dict(verification=True))
optim_wrapper = dict(clip_grad=dict(max_norm=35, norm_type=2))
