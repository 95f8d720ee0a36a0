# The reference model, with a second stage of deformable RoI pooling on its boxes.
_base_ = [
    "../_base_/models/v1-gn_r50.py",
    "../_base_/data/coco.py",
    "../_base_/recipes/sgd_1x.py",
    "../_base_/runtime.py",
]

model = dict(
    # The first stage now proposes, so it keeps more.
    test_cfg=dict(score_thr=0.01, nms=dict(iou_threshold=0.7), max_per_img=300),
    roi_head=dict(
        type="reppoints_plugin.DeformRoIHead",
        fc_channels=1024,
        train_cfg=dict(
            assigner=dict(
                type="MaxIoUAssigner", pos_iou_thr=0.5, neg_iou_thr=0.5, match_low_quality=False
            ),
            sampler=dict(type="RandomSampler", num=256, pos_fraction=0.25),
            pos_weight=-1,
        ),
        test_cfg=_base_.model.test_cfg.to_dict(),
    ),
)
