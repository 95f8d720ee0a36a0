# Swin-T from timm. It uses drop path instead of weight decay.
_base_ = [
    "../_base_/models/finetune_r50.py",
    "../_base_/data/own_1333.py",
    "../_base_/recipes/finetune_muon.py",
    "../_base_/runtime.py",
]

model = dict(
    backbone=dict(
        _delete_=True,
        type="reppoints_plugin.TimmBackbone",
        model_name="swin_tiny_patch4_window7_224.ms_in1k",
        drop_path_rate=0.2,
    )
)
optim_wrapper = dict(
    optimizer=dict(lr=5e-3),  # as for reppoints_r50
    paramwise_cfg=dict(custom_keys=dict(backbone=dict(decay_mult=0))),
)
