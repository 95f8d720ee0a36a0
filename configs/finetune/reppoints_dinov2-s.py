# For the best accuracy, ideally with a GPU: DINOv2-S at 640 pixels.
_base_ = [
    "../_base_/models/finetune_dinov2-s.py",
    "../_base_/data/own_640.py",
    "../_base_/recipes/finetune_muon.py",
    "../_base_/runtime.py",
]

train_cfg = dict(val_interval=4)
# The transformer's last block takes AdamW at 1e-4, and each earlier one less. The rest is new.
optim_wrapper = dict(
    constructor="reppoints_plugin.LayerDecay",
    paramwise_cfg=dict(
        _delete_=True,
        layer_decay=0.85,
        custom_keys={"backbone.model": dict(lr_mult=0.01, decay_mult=0, orthogonal=False)},
    ),
)
