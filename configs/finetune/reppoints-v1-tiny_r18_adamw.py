# The same plain v1 under AdamW with a cosine decay: the protocol for comparing heads.
_base_ = "./reppoints-v1-tiny_r18.py"

optim_wrapper = dict(
    optimizer=dict(_delete_=True, type="AdamW", lr=1e-3, weight_decay=0.05, fused=True),
    paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.1))),
)
param_scheduler = [
    _base_.param_scheduler[0],
    dict(type="CosineAnnealingLR", by_epoch=True, begin=0, end=12, convert_to_iter_based=True),
]
