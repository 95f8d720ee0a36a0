# A recipe for accuracy.py: that of release 0.1.0, with 12 epochs at 416 pixels and flips alone.
_base_ = [
    "../configs/_base_/models/finetune-tiny_r18.py",
    "../configs/_base_/data/own_416.py",
    "../configs/_base_/recipes/finetune_muon.py",
    "../configs/_base_/runtime.py",
]

train_cfg = dict(max_epochs=12)
optim_wrapper = dict(paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.01))))
