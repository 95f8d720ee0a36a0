# For your own data on a CPU: our best head on ResNet-18, 64 channels, 512 pixels, Muon.
_base_ = [
    "../_base_/models/finetune-tiny_r18.py",
    "../_base_/data/own_512.py",
    "../_base_/recipes/finetune_muon.py",
    "../_base_/runtime.py",
]
