# ConvNeXt-T from timm. It learns at twice ResNet-50's rate, with drop path in place of decay.
_base_ = "../finetune/reppoints_r50.py"

model = dict(
    backbone=dict(
        _delete_=True,
        type="reppoints_plugin.TimmBackbone",
        model_name="convnext_tiny.fb_in1k",
        drop_path_rate=0.2,
    )
)
optim_wrapper = dict(
    paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.02, decay_mult=0)))
)
