# Improved v1 with GIoU: ResNet-101, 24 epochs of multi-scale training.
_base_ = "./reppoints-improved_r50_fpn_giou_ms-2x_coco.py"

model = dict(backbone=dict(depth=101, init_cfg=dict(checkpoint="hf://timm/resnet101.tv_in1k")))
