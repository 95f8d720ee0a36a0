"""mmcv's own Python operators, which under mmcv-lite run on our kernels."""

import mmcv._ext
import mmcv.ops
import pytest
import torch
import torchvision
from mmdet.models.losses.focal_loss import py_sigmoid_focal_loss

from reppoints_plugin.ops.deform_conv import avoid_bf16_offsets

stand_in_only = pytest.mark.skipif(
    not mmcv._ext.__file__.endswith(".py"), reason="mmcv is compiled"
)


def assert_same(first, second, inputs):
    results = []
    for function in (first, second):
        leaves = [tensor.clone().requires_grad_() for tensor in inputs]
        output = function(*leaves)
        results.append((output, *torch.autograd.grad(output.square().sum(), leaves)))
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-3)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@stand_in_only
def test_deformable_convolution_and_its_gradients():
    assert_same(
        lambda x, o, w: mmcv.ops.deform_conv2d(x, o, w, (2, 1), (1, 2), (1, 2), 2, 2),
        lambda x, o, w: torchvision.ops.deform_conv2d(x, o, w, None, (2, 1), (1, 2), (1, 2)),
        [torch.randn(2, 4, 7, 6), torch.randn(2, 36, 4, 6), torch.randn(6, 2, 3, 3)],
    )


@stand_in_only
def test_modulated_deformable_convolution_and_its_gradients():
    shapes = (2, 4, 7, 6), (2, 18, 4, 3), (2, 9, 4, 3), (6, 4, 3, 3), (6,)
    assert_same(
        lambda x, o, m, w, b: mmcv.ops.modulated_deform_conv2d(x, o, m, w, b, 2, 1),
        lambda x, o, m, w, b: torchvision.ops.deform_conv2d(x, o, w, b, 2, 1, mask=m),
        [torch.randn(shape) for shape in shapes],
    )


@stand_in_only
@pytest.mark.parametrize("kind", [mmcv.ops.DeformConv2dPack, mmcv.ops.ModulatedDeformConv2dPack])
@pytest.mark.parametrize("widened", [False, True])
def test_a_gpus_branch_trains_in_bf16(kind, widened, monkeypatch):
    # torchvision's operator lacks bf16 on a CPU as it does on CUDA.
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    layer, maps = kind(4, 6, 3, padding=1), torch.randn(2, 4, 7, 6)
    (expected,) = torch.autograd.grad(layer(maps).square().sum(), layer.weight)
    if widened:
        avoid_bf16_offsets(layer)
    with torch.autocast("cpu", torch.bfloat16):
        output = layer(maps)
    (found,) = torch.autograd.grad(output.square().sum(), layer.weight)
    assert output.dtype == (torch.float32 if widened else torch.bfloat16)
    assert (found - expected).norm() < 0.02 * expected.norm()


@stand_in_only
def test_the_focal_loss_that_mmdet_calls_on_a_gpu():
    labels = torch.tensor([0, 3, 2, 3, 1])  # 3 is background
    targets = torch.nn.functional.one_hot(labels)[:, :3]
    assert_same(
        lambda logits: mmcv.ops.sigmoid_focal_loss(logits, labels, 1.5, 0.3, None, "none"),
        lambda logits: py_sigmoid_focal_loss(logits, targets, None, 1.5, 0.3, "none"),
        [3 * torch.randn(5, 3)],
    )


def test_nms_counts_the_last_pixel_when_asked():
    boxes = torch.tensor([[0.0, 0, 1, 1], [0, 0, 1, 3]])  # IoU 1/3, or 1/2 with the last pixel
    scores = torch.tensor([0.5, 0.9])
    kept = [mmcv.ops.nms(boxes, scores, 0.4, offset)[1].tolist() for offset in (0, 1)]
    assert kept == [[1, 0], [1]]


@stand_in_only
def test_another_operator_says_that_it_needs_compiled_mmcv():
    with pytest.raises(NotImplementedError, match="needs compiled mmcv"):
        mmcv.ops.box_iou_rotated(torch.ones(1, 5), torch.ones(1, 5))
