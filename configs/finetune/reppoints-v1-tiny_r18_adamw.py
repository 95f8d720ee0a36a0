# The same small v1 with AdamW and a cosine schedule, for comparing heads.
_base_ = [
    "../_base_/models/v1-tiny_r18.py",
    "../_base_/data/own_416.py",
    "../_base_/recipes/finetune_adamw.py",
    "../_base_/runtime.py",
]
