# For objects under 16 pixels: adds a level at stride 4. The head takes four times as long.
_base_ = [
    "../_base_/models/finetune-tiny_r18.py",
    "../_base_/data/own_512.py",
    "../_base_/recipes/finetune_muon.py",
    "../_base_/runtime.py",
]

model = dict(neck=dict(start_level=0, num_outs=6))
