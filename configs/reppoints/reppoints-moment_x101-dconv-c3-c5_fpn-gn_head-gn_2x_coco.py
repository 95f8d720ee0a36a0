# ResNeXt-101 32x4d with deformable convolutions in its last three stages, 24 epochs.
_base_ = "./reppoints-moment_r101-dconv-c3-c5_fpn-gn_head-gn_2x_coco.py"

model = dict(
    backbone=dict(
        type="ResNeXt",
        groups=32,
        base_width=4,
        init_cfg=dict(checkpoint="hf://timm/resnext101_32x4d.gluon_in1k"),
    )
)
