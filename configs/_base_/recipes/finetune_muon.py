# Muon with a cosine decay, in batches of 4.
_base_ = "./sgd_1x.py"

train_cfg = dict(max_epochs=None)  # it follows the size of the set
optim_wrapper = dict(
    optimizer=dict(_delete_=True, type="reppoints_plugin.Muon", lr=1e-2, weight_decay=0.05),
    # The pretrained layers take AdamW, at 2e-4.
    paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.02, orthogonal=False))),
    clip_grad=dict(max_norm=35, norm_type=2),
)
auto_scale_lr = dict(base_batch_size=4)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.001, by_epoch=False, begin=0, end=100),
    dict(type="CosineAnnealingLR", by_epoch=True, convert_to_iter_based=True),
]
