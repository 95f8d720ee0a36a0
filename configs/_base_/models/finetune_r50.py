# Our best head for small sets, on ResNet-50.
norm_cfg = dict(type="GN", num_groups=32, requires_grad=True)
model = dict(
    type="reppoints_plugin.RepPointsDetector",
    data_preprocessor=dict(
        type="DetDataPreprocessor",
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        bgr_to_rgb=True,
        pad_size_divisor=32,
    ),
    backbone=dict(
        type="ResNet",
        depth=50,
        num_stages=4,
        out_indices=(0, 1, 2, 3),
        frozen_stages=1,
        norm_cfg=dict(type="BN", requires_grad=True),
        norm_eval=True,
        style="pytorch",
        init_cfg=dict(type="Pretrained", checkpoint="hf://timm/resnet50.tv_in1k"),
    ),
    # The neck's in_channels and the head's point_strides follow from the backbone.
    neck=dict(
        type="FPN",
        out_channels=256,
        start_level=1,
        add_extra_convs="on_input",
        num_outs=5,
        norm_cfg=norm_cfg,
    ),
    bbox_head=dict(
        type="reppoints_plugin.RepPointsHead",
        num_classes=80,
        in_channels=256,
        feat_channels=256,
        point_feat_channels=256,
        stacked_convs=3,
        num_points=9,
        gradient_mul=0.1,
        point_base_scale=4,
        norm_cfg=norm_cfg,
        residual_towers=True,
        # Points that start spread out and bound the box put the refine stage's taps on its edges.
        transform_method="minmax",
        center_init=False,
        loss_cls=dict(type="QualityFocalLoss", use_sigmoid=True, beta=2.0),
        loss_bbox_init=dict(type="GIoULoss", loss_weight=1.0),
        loss_bbox_refine=dict(type="GIoULoss", loss_weight=2.0),
    ),
    train_cfg=dict(
        # One level finer than v1, and nine cells for each object in place of one.
        init=dict(
            assigner=dict(type="PointAssigner", scale=8, pos_num=9),
            every_object=True,
            pos_weight=-1,
        ),
        refine=dict(
            assigner=dict(type="TaskAlignedAssigner", topk=13, ignore_iof_thr=0.5),
            every_object=True,
            pos_weight=-1,
        ),
    ),
    test_cfg=dict(
        nms_pre=1000,
        min_bbox_size=0,
        score_thr=0.05,
        nms=dict(type="nms", iou_threshold=0.6),
        max_per_img=100,
    ),
)
