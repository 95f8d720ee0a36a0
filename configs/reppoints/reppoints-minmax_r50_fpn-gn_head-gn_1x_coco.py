# The box encloses all the points.
_base_ = [
    "../_base_/models/v1-gn_r50.py",
    "../_base_/data/coco.py",
    "../_base_/recipes/sgd_1x.py",
    "../_base_/runtime.py",
]

model = dict(bbox_head=dict(transform_method="minmax"))
