# 24 epochs of multi-scale training: the short side is 480 to 960 pixels.
_base_ = [
    "../_base_/models/v1-gn_r50.py",
    "../_base_/data/coco_ms.py",
    "../_base_/recipes/sgd_2x.py",
    "../_base_/runtime.py",
]
