# RepPoints v2: improved v1 with corner and foreground verification. ResNet-50, 12 epochs.
_base_ = "./reppoints-improved_r50_fpn_1x_coco.py"

model = dict(bbox_head=dict(verification=True))
