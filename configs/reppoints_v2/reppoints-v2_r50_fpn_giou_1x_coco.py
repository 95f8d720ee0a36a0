# RepPoints v2 with the GIoU loss.
_base_ = "./reppoints-improved_r50_fpn_giou_1x_coco.py"

model = dict(bbox_head=dict(verification=True))
