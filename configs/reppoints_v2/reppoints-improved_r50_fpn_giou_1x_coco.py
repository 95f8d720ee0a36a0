# Improved v1 with the GIoU loss.
_base_ = "./reppoints-improved_r50_fpn_1x_coco.py"

model = dict(
    bbox_head=dict(
        loss_bbox_init=dict(_delete_=True, type="reppoints_plugin.SafeGIoULoss", loss_weight=1.0),
        loss_bbox_refine=dict(_delete_=True, type="reppoints_plugin.SafeGIoULoss", loss_weight=2.0),
    )
)
