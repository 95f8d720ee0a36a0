# ResNet-101, 24 epochs.
_base_ = [
    "../_base_/models/v1-gn_r50.py",
    "../_base_/data/coco.py",
    "../_base_/recipes/sgd_2x.py",
    "../_base_/runtime.py",
]

model = dict(backbone=dict(depth=101, init_cfg=dict(checkpoint="hf://timm/resnet101.tv_in1k")))
