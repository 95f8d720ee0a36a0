# The original RepPoints v1, small enough for a CPU: ResNet-18 at 416 pixels, with SGD.
_base_ = [
    "../_base_/models/v1-tiny_r18.py",
    "../_base_/data/own_416.py",
    "../_base_/recipes/finetune_sgd.py",
    "../_base_/runtime.py",
]
