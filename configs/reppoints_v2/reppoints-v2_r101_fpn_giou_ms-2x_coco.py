# RepPoints v2 with GIoU: ResNet-101, 24 epochs of multi-scale training.
_base_ = "./reppoints-improved_r101_fpn_giou_ms-2x_coco.py"

model = dict(bbox_head=dict(verification=True))
