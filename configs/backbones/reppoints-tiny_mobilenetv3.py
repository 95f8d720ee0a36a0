# MobileNetV3-Large from timm, for a CPU. Its small filters have no weight decay.
_base_ = [
    "../_base_/models/finetune-tiny_r18.py",
    "../_base_/data/own_512.py",
    "../_base_/recipes/finetune_muon.py",
    "../_base_/runtime.py",
]

model = dict(
    backbone=dict(
        _delete_=True,
        type="reppoints_plugin.TimmBackbone",
        model_name="mobilenetv3_large_100.ra_in1k",
    )
)
optim_wrapper = dict(paramwise_cfg=dict(custom_keys=dict(backbone=dict(decay_mult=0))))
