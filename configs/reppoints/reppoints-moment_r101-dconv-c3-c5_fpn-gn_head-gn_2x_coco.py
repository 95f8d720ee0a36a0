# ResNet-101 with deformable convolutions in its last three stages, 24 epochs.
_base_ = "./reppoints-moment_r101_fpn-gn_head-gn_2x_coco.py"

model = dict(
    backbone=dict(
        dcn=dict(type="DCN", deform_groups=1, fallback_on_stride=False),
        stage_with_dcn=(False, True, True, True),
    )
)
