# ResNet-101, 24 epochs.
_base_ = "./reppoints-moment_r50_fpn-gn_head-gn_2x_coco.py"

model = dict(backbone=dict(depth=101, init_cfg=dict(checkpoint="hf://timm/resnet101.tv_in1k")))
