# The box baseline: it regresses boxes from centres, and its points are a grid on the box.
_base_ = [
    "../_base_/models/v1-gn_r50.py",
    "../_base_/data/coco.py",
    "../_base_/recipes/sgd_1x.py",
    "../_base_/runtime.py",
]

model = dict(bbox_head=dict(transform_method="minmax", use_grid_points=True))
