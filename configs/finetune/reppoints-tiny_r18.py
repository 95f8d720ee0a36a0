# For your own data on a CPU: our best head and recipe on ResNet-18, at 416 pixels.
_base_ = "./reppoints-v1-tiny_r18_adamw.py"

model = dict(
    neck=dict(out_channels=96),
    bbox_head=dict(
        in_channels=96,
        feat_channels=96,
        point_feat_channels=96,
        stacked_convs=2,
        # Points that start spread out and bound the box put the refine stage's taps on its edges.
        transform_method="minmax",
        center_init=False,
        loss_cls=dict(_delete_=True, type="QualityFocalLoss", use_sigmoid=True, beta=2.0),
        loss_bbox_init=dict(_delete_=True, type="GIoULoss", loss_weight=1.0),
        loss_bbox_refine=dict(_delete_=True, type="GIoULoss", loss_weight=2.0),
    ),
    train_cfg=dict(
        # One level finer than v1, and nine cells for each object in place of one.
        init=dict(assigner=dict(scale=8, pos_num=9), every_object=True),
        refine=dict(
            assigner=dict(_delete_=True, type="ATSSAssigner", topk=9, ignore_iof_thr=0.5),
            every_object=True,
        ),
    ),
    test_cfg=dict(nms=dict(iou_threshold=0.6)),
)
# A few hundred images give few steps, and a small batch gives more.
train_dataloader = dict(batch_size=2)
auto_scale_lr = dict(base_batch_size=2)
