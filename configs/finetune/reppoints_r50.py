# For your own data on a GPU: our best head on ResNet-50, at full width and size.
_base_ = [
    "../_base_/models/finetune_r50.py",
    "../_base_/data/own_1333.py",
    "../_base_/recipes/finetune_muon.py",
    "../_base_/runtime.py",
]

optim_wrapper = dict(optimizer=dict(lr=5e-3))  # at four times the tiny width, steps of equal norm
