# The box baseline with one square anchor at each cell.
_base_ = [
    "../_base_/models/v1-gn_r50.py",
    "../_base_/data/coco.py",
    "../_base_/recipes/sgd_1x.py",
    "../_base_/runtime.py",
]

model = dict(
    bbox_head=dict(transform_method="minmax", use_grid_points=True),
    train_cfg=dict(init=dict(assigner=dict(_base_.model.train_cfg.refine.assigner, _delete_=True))),
)
