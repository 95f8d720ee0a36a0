# The reference model for 24 epochs.
_base_ = [
    "../_base_/models/v1-gn_r50.py",
    "../_base_/data/coco.py",
    "../_base_/recipes/sgd_2x.py",
    "../_base_/runtime.py",
]
