# The box baseline with one square anchor at each cell.
_base_ = "./reppoints-bbox_r50-center_fpn-gn_head-gn-grid_1x_coco.py"

model = dict(
    train_cfg=dict(init=dict(assigner=dict(_base_.model.train_cfg.refine.assigner, _delete_=True)))
)
