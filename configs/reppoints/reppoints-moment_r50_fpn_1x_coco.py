# RepPoints v1 without group norm: ResNet-50, 12 epochs.
_base_ = [
    "../_base_/models/v1_r50.py",
    "../_base_/data/coco.py",
    "../_base_/recipes/sgd_1x.py",
    "../_base_/runtime.py",
]
