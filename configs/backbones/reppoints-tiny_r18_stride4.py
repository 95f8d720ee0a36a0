# A sixth level, at stride 4, for objects under about 16 pixels. The head costs four times as much.
_base_ = "../finetune/reppoints-tiny_r18.py"

model = dict(neck=dict(start_level=0, num_outs=6))
