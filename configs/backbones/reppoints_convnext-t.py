# ConvNeXt-T from timm. Its norm layers and biases take no weight decay.
_base_ = "../finetune/reppoints_r50.py"

model = dict(
    backbone=dict(
        _delete_=True,
        type="reppoints_plugin.TimmBackbone",
        model_name="convnext_tiny.fb_in1k",
        drop_path_rate=0.2,
    )
)
optim_wrapper = dict(paramwise_cfg=dict(flat_decay_mult=0))
