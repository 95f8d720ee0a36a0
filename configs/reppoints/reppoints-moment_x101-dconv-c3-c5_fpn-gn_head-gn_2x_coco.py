# ResNeXt-101 32x4d with deformable convolutions in its last three stages, 24 epochs.
_base_ = [
    "../_base_/models/v1-gn_r50.py",
    "../_base_/data/coco.py",
    "../_base_/recipes/sgd_2x.py",
    "../_base_/runtime.py",
]

model = dict(
    backbone=dict(
        type="ResNeXt",
        depth=101,
        groups=32,
        base_width=4,
        init_cfg=dict(checkpoint="hf://timm/resnext101_32x4d.gluon_in1k"),
        dcn=dict(type="DCN", deform_groups=1, fallback_on_stride=False),
        stage_with_dcn=(False, True, True, True),
    )
)
