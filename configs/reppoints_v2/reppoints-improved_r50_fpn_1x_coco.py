# Improved v1: two corner points, and ATSS on the predicted boxes. ResNet-50, 12 epochs.
_base_ = [
    "../_base_/models/improved_r50.py",
    "../_base_/data/coco.py",
    "../_base_/recipes/sgd_1x.py",
    "../_base_/runtime.py",
]

optim_wrapper = dict(clip_grad=dict(max_norm=35, norm_type=2))
