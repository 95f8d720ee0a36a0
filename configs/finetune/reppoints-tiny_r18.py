# For the shortest training run on a CPU: ResNet-18 with a narrow head, at 512 pixels.
_base_ = [
    "../_base_/models/finetune-tiny_r18.py",
    "../_base_/data/own_512.py",
    "../_base_/recipes/finetune_muon.py",
    "../_base_/runtime.py",
]
