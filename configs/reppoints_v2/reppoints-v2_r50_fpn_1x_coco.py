# RepPoints v2: improved v1 with corner and foreground verification. ResNet-50, 12 epochs.
_base_ = [
    "../_base_/models/improved_r50.py",
    "../_base_/data/coco.py",
    "../_base_/recipes/sgd_1x.py",
    "../_base_/runtime.py",
]

model = dict(bbox_head=dict(verification=True))
optim_wrapper = dict(clip_grad=dict(max_norm=35, norm_type=2))
