# The tiny config of release 0.1.0, for accuracy.py: ATSS, 12 epochs at 416 pixels, flips alone.
_base_ = [
    "../configs/_base_/models/finetune-tiny_r18.py",
    "../configs/_base_/data/own_416.py",
    "../configs/_base_/recipes/finetune_muon.py",
    "../configs/_base_/runtime.py",
]

model = dict(train_cfg=dict(refine=dict(assigner=dict(type="ATSSAssigner", topk=9))))
train_cfg = dict(max_epochs=12)
optim_wrapper = dict(paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.01))))
