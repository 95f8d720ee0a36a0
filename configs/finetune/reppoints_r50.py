# For large images, on a GPU: ResNet-50 with a full-width head, at 1333 x 800 pixels.
_base_ = [
    "../_base_/models/finetune_r50.py",
    "../_base_/data/own_1333.py",
    "../_base_/recipes/finetune_muon.py",
    "../_base_/runtime.py",
]

optim_wrapper = dict(optimizer=dict(lr=5e-3))  # at four times the tiny width, steps of equal norm
