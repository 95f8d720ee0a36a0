# Your own images, which --data names, at 512 pixels.
_base_ = "./coco.py"

train_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="LoadAnnotations", with_bbox=True),
    dict(type="reppoints_plugin.RandomZoom", scale=(512, 512), ratio_range=(0.7, 1.5)),
    dict(type="YOLOXHSVRandomAug"),
    dict(type="RandomFlip", prob=0.5),
    dict(type="PackDetInputs"),
]
test_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="Resize", scale=(512, 512), keep_ratio=True),
    dict(type="LoadAnnotations", with_bbox=True),
    dict(
        type="PackDetInputs",
        meta_keys=("img_id", "img_path", "ori_shape", "img_shape", "scale_factor"),
    ),
]

mosaic = 0.5  # the share of samples that are joined with three others
train_dataloader = dict(
    batch_size=4,
    num_workers=2,
    dataset=dict(
        pipeline=train_pipeline,
        filter_cfg=dict(_delete_=True, filter_empty_gt=False),  # empty images teach background
    ),
)
val_dataloader = dict(num_workers=1, dataset=dict(pipeline=test_pipeline))
test_dataloader = val_dataloader
tta_scales = None  # they follow the size
