# RepPoints v1 with group norm: the reference model.
_base_ = "./v1_r50.py"

norm_cfg = dict(type="GN", num_groups=32, requires_grad=True)
model = dict(neck=dict(norm_cfg=norm_cfg), bbox_head=dict(norm_cfg=norm_cfg))
