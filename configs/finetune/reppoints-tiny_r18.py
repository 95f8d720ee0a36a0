# For your own data on a CPU: our best head on ResNet-18, 64 channels, 416 pixels, Muon.
_base_ = "./reppoints-v1-tiny_r18_adamw.py"

model = dict(
    bbox_head=dict(
        residual_towers=True,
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

optim_wrapper = dict(
    optimizer=dict(_delete_=True, type="reppoints_plugin.Muon", lr=1e-2, weight_decay=0.05),
    # The pretrained layers take AdamW, at 1e-4.
    paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.01, orthogonal=False))),
)
