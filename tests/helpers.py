"""Models and batches that several test files use."""

from pathlib import Path

import torch
from mmdet.structures import DetDataSample
from mmengine.registry import init_default_scope
from mmengine.structures import InstanceData

from reppoints_plugin.checkpoints.files import model_meta, write_checkpoint
from reppoints_plugin.config.loading import load_config
from reppoints_plugin.config.oriented import make_oriented
from reppoints_plugin.config.settings import settings_of
from reppoints_plugin.registry import MODELS

MICRO = Path(__file__).with_name("micro.py")
CLASSES = ("disc", "square", "triangle")
STRIDES = (8, 16, 32, 64, 128)


def build(config):
    init_default_scope("mmdet")
    return MODELS.build(config)


def spread(head, seed=0):
    """Give an untrained head varied points and scores, as a trained one has."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for name, parameter in head.named_parameters():
            noise = torch.randn(parameter.shape, generator=generator)
            if parameter.dim() == 4:
                parameter.copy_(noise / parameter[0].numel() ** 0.5)
            else:
                parameter.copy_(0.2 * noise + name.endswith("gn.weight"))
        head.reppoints_cls_out.bias -= 1
        if head.use_grid_points:
            head.reppoints_pts_init_out.weight *= 0.3
            head.reppoints_pts_refine_out.weight *= 0.3
        else:
            bias = head.reppoints_pts_init_out.bias
            bias *= 7
            if head.transform_method == "exact_minmax":
                bias[:4] = torch.tensor([-2.0, -2.0, 2.0, 2.0])
    return head


def untrained_checkpoint(path, options=None, oriented=False):
    """Save the micro model, changed by config `options`, as training would."""
    config = load_config(MICRO, {"model.bbox_head.num_classes": len(CLASSES), **(options or {})})
    if oriented:
        make_oriented(config)
    torch.manual_seed(0)
    model = build(config.model)
    spread(model.bbox_head)
    meta = model_meta(config, settings_of(config, CLASSES))
    write_checkpoint(path, dict(state_dict=model.state_dict(), meta=meta))
    return path


def sample(boxes, labels=None, shape=(160, 224), batch_shape=None):
    """One image's labels. `shape` is its (height, width) after padding."""
    boxes = torch.as_tensor(boxes, dtype=torch.float32).reshape(-1, 4)
    labels = torch.zeros(len(boxes)) if labels is None else torch.as_tensor(labels)
    meta = dict(img_shape=(shape[0] - 3, shape[1] - 5), pad_shape=shape, scale_factor=(1.5, 1.25))
    result = DetDataSample(metainfo=dict(meta, batch_input_shape=batch_shape or shape))
    result.gt_instances = InstanceData(bboxes=boxes, labels=labels.long())
    return result


def random_boxes(count, seed, shape=(160, 224), sizes=(16, 120)):
    generator = torch.Generator().manual_seed(seed)
    size = sizes[0] + torch.rand(count, 2, generator=generator) * (sizes[1] - sizes[0])
    corner = torch.rand(count, 2, generator=generator) * (torch.tensor(shape[::-1]) - size)
    return torch.cat([corner, corner + size], dim=1)


def pyramid(images, shape=(160, 224), channels=16, seed=0):
    generator = torch.Generator().manual_seed(seed)
    sizes = [(-(-shape[0] // stride), -(-shape[1] // stride)) for stride in STRIDES]
    return [torch.randn(images, channels, *size, generator=generator) for size in sizes]


def train_command(data, folder, *flags, options=(), config=MICRO):
    """The arguments of a two-epoch run of the micro model."""
    words = ["train", config, "--data", data, "--work-dir", folder, "--epochs", 2, *flags]
    return list(map(str, words + (["--cfg-options", *options] if options else [])))


def weights(path):
    return torch.load(path, weights_only=True)["state_dict"]


def assert_same_weights(first, second):
    torch.testing.assert_close(weights(first), weights(second), rtol=0, atol=0)


def rotated(boxes, angles):
    """Turn upright boxes (N, 4) about their centres, and give their corners (N, 8)."""
    corners = boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]].view(-1, 4, 2)
    centres = corners.mean(dim=1, keepdim=True)
    return (centres + rotated_points(corners - centres, angles)).flatten(1)


def rotated_points(points, angles):
    """Turn point sets (N, K, 2) about the origin, clockwise on the screen."""
    angles = torch.as_tensor(angles, dtype=points.dtype).reshape(-1, 1)
    turned = torch.view_as_complex(points.contiguous()) * torch.polar(angles * 0 + 1, angles)
    return torch.view_as_real(turned)


def random_oriented_boxes(count, seed, shape=(160, 224), sizes=(4, 120)):
    angles = 7 * torch.rand(count, generator=torch.Generator().manual_seed(seed + 1))
    return rotated(random_boxes(count, seed, shape, sizes), angles)
