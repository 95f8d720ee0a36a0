# Improved v1: two corner points, and ATSS on the predicted boxes. ResNet-50, 12 epochs.
_base_ = "../reppoints/reppoints-moment_r50_fpn-gn_head-gn_1x_coco.py"

model = dict(
    bbox_head=dict(transform_method="exact_minmax"),
    train_cfg=dict(refine=dict(assigner=dict(_delete_=True, type="ATSSAssigner", topk=9))),
    test_cfg=dict(nms=dict(iou_threshold=0.6)),
)
optim_wrapper = dict(clip_grad=dict(max_norm=35, norm_type=2))
