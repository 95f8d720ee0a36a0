"""Train a step and predict with a small model of each timm family, from random weights.

python benchmarks/backbones.py [NAME ...]
"""

import sys

import torch
from mmdet.structures import DetDataSample
from mmengine.logging import MMLogger
from mmengine.registry import init_default_scope
from mmengine.structures import InstanceData

from reppoints_plugin.config.loading import load_config
from reppoints_plugin.errors import UserError
from reppoints_plugin.registry import MODELS

FAMILIES = {
    "BEiT": "beit_base_patch16_224",
    "CoAtNet": "coatnet_nano_rw_224",
    "ConvNeXt": "convnext_atto",
    "DaViT": "davit_tiny",
    "DeiT": "deit_tiny_distilled_patch16_224",
    "DenseNet": "densenet121",
    "DINOv2": "vit_small_patch14_reg4_dinov2",
    "EdgeNeXt": "edgenext_xx_small",
    "EfficientFormer": "efficientformerv2_s0",
    "EfficientNet": "efficientnet_b0",
    "EfficientViT": "efficientvit_b0",
    "EVA-02": "eva02_tiny_patch14_224",
    "FastViT": "fastvit_t8",
    "FocalNet": "focalnet_tiny_srf",
    "HGNet": "hgnetv2_b0",
    "Hiera": "hiera_tiny_224",
    "HRNet": "hrnet_w18_small",
    "Inception": "inception_v3",
    "LeViT": "levit_128s",
    "MaxViT": "maxvit_pico_rw_256",
    "MobileNet": "mobilenetv4_conv_small",
    "MobileViT": "mobilevit_xxs",
    "PVT": "pvt_v2_b0",
    "RegNet": "regnety_002",
    "RepViT": "repvit_m0_9",
    "ResNet": "resnet10t",
    "Swin": "swin_tiny_patch4_window7_224",
    "ViT": "vit_tiny_patch16_224",
    "VGG": "vgg11",
    "Xception": "legacy_xception",
}


def batch(height: int, width: int) -> dict:
    """Two random images with one box each."""
    samples = [DetDataSample(metainfo=dict(img_shape=(height, width), scale_factor=(1, 1)))]
    samples[0].gt_instances = InstanceData(
        bboxes=torch.tensor([[10.0, 20, 70, 60]]), labels=torch.tensor([0])
    )
    images = torch.randint(256, (2, 3, height, width), dtype=torch.uint8)
    return dict(inputs=list(images), data_samples=[samples[0], samples[0].clone()])


def step_and_predict(name: str) -> str:
    """Say how the backbone takes its input. Raise if it does not train or predict."""
    config = load_config("reppoints-tiny_r18")
    config.model.backbone = dict(
        type="reppoints_plugin.TimmBackbone", model_name=name, pretrained=False
    )
    config.model.test_cfg.score_thr = 0
    model = MODELS.build(config.model)
    model.init_weights()
    losses = model(**model.data_preprocessor(batch(96, 128), True), mode="loss")
    model.parse_losses(losses)[0].backward()
    for key, parameter in model.named_parameters():
        if parameter.requires_grad and (parameter.grad is None or parameter.grad.isnan().any()):
            raise RuntimeError(f"{key} has no gradient")
    torch.optim.AdamW(model.parameters(), 1e-4).step()
    with torch.no_grad():
        found = model.eval().test_step(batch(250, 60))[0].pred_instances
    if not (len(found) and found.bboxes.isfinite().all()):
        raise RuntimeError("it predicts no boxes")

    backbone = model.backbone
    if backbone.window:
        return f"in windows of {backbone.window} pixels"
    if backbone.multiple > 1:
        return f"padded to a multiple of {backbone.multiple}"
    return f"with a margin of {backbone.margin}" if backbone.margin else "as it is"


def main() -> None:
    """Print a row for each family. Any error other than a refusal ends the run."""
    init_default_scope("mmdet")
    MMLogger.get_instance("backbones", log_level="ERROR")
    torch.manual_seed(0)
    models, trained = {name: name for name in sys.argv[1:]} or FAMILIES, 0
    for family, name in models.items():
        try:
            outcome = step_and_predict(name)
            trained += 1
        except UserError as error:
            outcome = f"refused: {error}"
        print(f"| {family} | `{name}` | {outcome} |", flush=True)
    print(f"{trained} of {len(models)} train and predict.")


if __name__ == "__main__":
    main()
