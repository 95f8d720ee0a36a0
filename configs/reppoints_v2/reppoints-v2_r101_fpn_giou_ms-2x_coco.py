# RepPoints v2 with GIoU: ResNet-101, 24 epochs of multi-scale training.
_base_ = [
    "../_base_/models/improved-giou_r50.py",
    "../_base_/data/coco_ms.py",
    "../_base_/recipes/sgd_2x.py",
    "../_base_/runtime.py",
]

model = dict(
    backbone=dict(depth=101, init_cfg=dict(checkpoint="hf://timm/resnet101.tv_in1k")),
    bbox_head=dict(verification=True),
)
optim_wrapper = dict(clip_grad=dict(max_norm=35, norm_type=2))
