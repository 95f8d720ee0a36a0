# Swin-T from timm, with a lower rate, and no weight decay on its norms and position biases.
_base_ = "../finetune/reppoints_r50.py"

model = dict(
    backbone=dict(
        _delete_=True,
        type="reppoints_plugin.TimmBackbone",
        model_name="swin_tiny_patch4_window7_224.ms_in1k",
        drop_path_rate=0.2,
    )
)
optim_wrapper = dict(
    paramwise_cfg=dict(
        _delete_=True,
        custom_keys=dict(relative_position_bias_table=dict(decay_mult=0)),
        flat_decay_mult=0,
    ),
    optimizer=dict(lr=1e-4),
)
