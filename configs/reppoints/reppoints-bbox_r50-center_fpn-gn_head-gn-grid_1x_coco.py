# The box baseline: it regresses boxes from centres, and its points are a grid on the box.
_base_ = "./reppoints-minmax_r50_fpn-gn_head-gn_1x_coco.py"

model = dict(bbox_head=dict(use_grid_points=True))
