# A sixth level, at stride 4, for objects under about 16 pixels. The head costs four times as much.
_base_ = [
    "../_base_/models/finetune-tiny_r18.py",
    "../_base_/data/own_512.py",
    "../_base_/recipes/finetune_muon.py",
    "../_base_/runtime.py",
]

model = dict(neck=dict(start_level=0, num_outs=6))
