# The v2 paper's improved v1, with the GIoU loss.
_base_ = "./v1_r50.py"

norm_cfg = dict(type="GN", num_groups=32, requires_grad=True)
model = dict(
    neck=dict(norm_cfg=norm_cfg),
    bbox_head=dict(
        norm_cfg=norm_cfg,
        transform_method="exact_minmax",
        loss_bbox_init=dict(_delete_=True, type="reppoints_plugin.SafeGIoULoss", loss_weight=1.0),
        loss_bbox_refine=dict(_delete_=True, type="reppoints_plugin.SafeGIoULoss", loss_weight=2.0),
    ),
    train_cfg=dict(refine=dict(assigner=dict(_delete_=True, type="ATSSAssigner", topk=9))),
    test_cfg=dict(nms=dict(iou_threshold=0.6)),
)
