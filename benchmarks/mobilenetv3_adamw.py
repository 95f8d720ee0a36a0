# A recipe for accuracy.py: the AdamW protocol, with MobileNetV3 in place of ResNet-18.
_base_ = "../configs/finetune/reppoints-v1-tiny_r18_adamw.py"

model = dict(
    backbone=dict(type="reppoints_plugin.TimmBackbone", model_name="mobilenetv3_large_100.ra_in1k")
)
