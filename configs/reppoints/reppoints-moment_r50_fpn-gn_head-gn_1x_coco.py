# RepPoints v1, the reference model: ResNet-50, group norm, 12 epochs.
_base_ = "./reppoints-moment_r50_fpn_1x_coco.py"

norm_cfg = dict(type="GN", num_groups=32, requires_grad=True)
model = dict(neck=dict(norm_cfg=norm_cfg), bbox_head=dict(norm_cfg=norm_cfg))
