"""The data and the config that the archived runs were trained on.

Do not change what these functions write: the archives were trained on it. The pixels come from
integer arithmetic and `random.Random.random`, whose sequence Python promises to keep.
"""

import json
import random

import numpy as np
from PIL import Image

CLASSES = ("red", "blue")
COLOURS = ((230, 40, 30), (30, 90, 240))
EPOCHS = 30

# About 7,000 weights. The losses, the assigners, the augmentation, the optimiser and the schedule
# are inherited, and several of them differ between the releases.
SMALL_MODEL = """
norm_cfg = dict(type="GN", num_groups=2)
model = dict(
    backbone=dict(
        base_channels=4, num_stages=2, strides=(1, 2), dilations=(1, 1), out_indices=(0, 1),
        frozen_stages=-1, norm_eval=False, init_cfg=None,
    ),
    neck=dict(out_channels=8, num_outs=2, add_extra_convs=False, norm_cfg=norm_cfg),
    bbox_head=dict(
        in_channels=8, feat_channels=8, point_feat_channels=8, stacked_convs=1, norm_cfg=norm_cfg
    ),
)
train_dataloader = _base_.train_dataloader
train_dataloader.update(num_workers=0, persistent_workers=False)
train_dataloader["dataset"]["pipeline"][2]["scale"] = (96, 96)
val_dataloader = _base_.val_dataloader
val_dataloader.update(num_workers=0, persistent_workers=False)
val_dataloader["dataset"]["pipeline"][1]["scale"] = (96, 96)
test_dataloader = val_dataloader
train_cfg = dict(val_interval=14)
optim_wrapper = dict(paramwise_cfg=None)
"""


def write_config(path, checkout):
    """Write a config that inherits `reppoints-tiny_r18` as `checkout` ships it."""
    base = checkout / "configs" / "finetune" / "reppoints-tiny_r18.py"
    path.write_text(f"_base_ = {str(base)!r}\n{SMALL_MODEL}", encoding="utf-8")
    return path


def scene(seed):
    """An RGB image of two or three rectangles, and the (label, [x, y, width, height]) of each."""
    generator = random.Random(seed)

    def between(low, high):
        return low + int(generator.random() * (high - low + 1))

    # Large grey patches make every image unlike the others, so that none counts as a duplicate.
    patches = np.array([[between(40, 170) for _ in range(8)] for _ in range(6)], dtype=np.uint8)
    pixels = patches.repeat(16, axis=0).repeat(16, axis=1)[..., None].repeat(3, axis=2)
    objects = []
    for column in range(between(2, 3)):
        label, width, height = between(0, 1), between(22, 38), between(22, 50)
        x, y = 42 * column + between(1, 41 - width), between(1, 95 - height)
        pixels[y : y + height, x : x + width] = COLOURS[label]
        objects.append((label, [x, y, width, height]))
    return pixels, objects


def unseen_images():
    """Two images that are not in the set. The second is higher than it is wide."""
    return [scene(100)[0], scene(101)[0].transpose(1, 0, 2).copy()]


def write_set(root):
    """Write 30 images and one COCO file, which leaves the split to the package."""
    (root / "images").mkdir(parents=True)
    images, annotations = [], []
    for number in range(1, 31):
        pixels, objects = scene(number)
        name = f"scene{number}.png"
        Image.fromarray(pixels).save(root / "images" / name)
        images.append(dict(id=number, file_name=name, width=128, height=96))
        for label, box in objects:
            fields = dict(image_id=number, category_id=label + 1, bbox=box, area=box[2] * box[3])
            annotations.append(dict(fields, id=len(annotations) + 1, iscrowd=0))
    categories = [dict(id=label + 1, name=name) for label, name in enumerate(CLASSES)]
    labels = dict(images=images, annotations=annotations, categories=categories)
    (root / "annotations.json").write_text(json.dumps(labels), encoding="utf-8")
    return root


def sample_of_weights(state_dict):
    """Up to eight evenly spaced values of each tensor: small enough to store."""
    tensors = {name: t.flatten() for name, t in state_dict.items() if t.is_floating_point()}
    samples = {name: t[:: max(len(t) // 8, 1)][:8] for name, t in tensors.items()}
    return {name: t.double().round(decimals=8).tolist() for name, t in samples.items()}
