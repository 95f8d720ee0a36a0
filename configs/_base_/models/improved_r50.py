# The v2 paper's improved v1: two corner points, and ATSS on the predicted boxes.
_base_ = "./v1_r50.py"

norm_cfg = dict(type="GN", num_groups=32, requires_grad=True)
model = dict(
    neck=dict(norm_cfg=norm_cfg),
    bbox_head=dict(norm_cfg=norm_cfg, transform_method="exact_minmax"),
    train_cfg=dict(refine=dict(assigner=dict(_delete_=True, type="ATSSAssigner", topk=9))),
    test_cfg=dict(nms=dict(iou_threshold=0.6)),
)
