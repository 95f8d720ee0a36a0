"""The training step as a GPU and the compiler take it, checked on a CPU."""

import copy

import pytest
import torch
from helpers import build, random_boxes, rotated, sample, spread
from mmengine.structures import InstanceData
from oracle import fixed_shapes
from torch.utils._python_dispatch import TorchDispatchMode

from reppoints_plugin.config.loading import load_config
from reppoints_plugin.config.oriented import make_oriented
from reppoints_plugin.errors import UserError
from reppoints_plugin.models import compiled
from reppoints_plugin.models.buckets import bucket_count, bucket_shape, can_crop

CONFIGS = {
    "v1": "reppoints-moment_r50_fpn-gn_head-gn_1x_coco",
    "ours": "reppoints_r50",
    "oriented": "reppoints_r50",
    "sparse": "reppoints_r50",
    "sparse, oriented": "reppoints_r50",
    "v2": "reppoints-v2_r50_fpn_giou_1x_coco",
}
heads = pytest.mark.parametrize("head", CONFIGS)


def narrow(head, **options):
    """A shipped model at a width of 16, with points and scores as varied as a trained one's."""
    norm = dict(type="GN", num_groups=4)
    widths = dict.fromkeys(("in_channels", "feat_channels", "point_feat_channels"), 16)
    parts = dict(
        backbone=dict(depth=18, base_channels=16, init_cfg=None),
        neck=dict(out_channels=16, norm_cfg=norm),
        bbox_head=dict(widths, num_classes=3, stacked_convs=1, norm_cfg=norm),
    )
    torch.manual_seed(0)
    config = load_config(CONFIGS[head], dict(model=parts))
    config.merge_from_dict(options)
    if "sparse" in head:
        config.model.bbox_head.sparse = True
    if "oriented" in head:
        make_oriented(config)
    model = build(config.model)
    spread(model.bbox_head)
    return model.train()


def scene(seed, shapes=((160, 192), (96, 128), (128, 192)), counts=(4, 0, 60)):
    """A batch as a loader gives it: unequal images, one empty, one crowded, and a crowd region."""
    generator, samples = torch.Generator().manual_seed(seed), []
    for shape, count in zip(shapes, counts, strict=True):
        boxes = random_boxes(count, seed + count, shape, (2, 80))
        samples.append(sample(boxes, torch.arange(count) % 3, shape))
        crowds = random_boxes(count % 3, seed, shape, (40, 80))
        samples[-1].ignored_instances = InstanceData(bboxes=crowds, labels=crowds[:, 0].long())
    images = [torch.randint(256, (3, *s.img_shape), generator=generator).byte() for s in samples]
    return dict(inputs=images, data_samples=samples)


def labelled_for(model, batch):
    """Rotate the batch's boxes, if the model learns oriented ones and they are still upright."""
    for own in batch["data_samples"]:
        for group in (own.gt_instances, own.ignored_instances):
            if group.bboxes.shape[1] < model.bbox_head.converter.box_width:
                group.bboxes = rotated(group.bboxes, group.bboxes[:, 0])
    return batch


def step(model, batch):
    """The losses, and the gradients as one vector."""
    data = model.data_preprocessor(labelled_for(model, batch), True)
    losses = model.loss(data["inputs"].to(model.backbone.conv1.weight.dtype), data["data_samples"])
    weights = [parameter for parameter in model.parameters() if parameter.requires_grad]
    gradients = torch.autograd.grad(sum(losses.values()), weights)
    return losses | dict(gradients=torch.cat([gradient.flatten() for gradient in gradients]))


def assert_equal(found, expected, tolerance=1e-5):
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        assert (found[name] - value).norm() <= tolerance * value.norm(), name


def detections(model, batch):
    with torch.no_grad():
        return [dict(s.pred_instances.items()) for s in model.eval().test_step(batch)]


class Counter(TorchDispatchMode):
    operators = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.operators += 1
        return func(*args, **kwargs or {})


@heads
def test_a_step_reads_no_value_and_each_further_image_adds_few_operators(head):
    # Meta tensors hold no values, so reading one fails.
    model, counts = narrow(head).to("meta"), []
    model.data_preprocessor._device = torch.device("meta")
    for images in (2, 5):
        batch = scene(0, [(160, 192), *[(96, 128)] * (images - 1)], [7] * images)
        labelled_for(model, batch)
        with Counter() as counter:
            assert step(model, batch)["gradients"].is_meta
        counts.append(counter.operators)
    assert counts[1] - counts[0] <= 3 * 10


@heads
@pytest.mark.parametrize("seed", range(3))
def test_fixed_shapes_give_the_exact_losses_and_gradients(head, seed):
    model, counts = narrow(head), (4, 0, 60 if seed else 2)
    expected = step(model, scene(seed, counts=counts))
    with fixed_shapes():
        assert_equal(step(model, scene(seed, counts=counts)), expected)


@heads
@pytest.mark.parametrize("seed", range(2))
def test_padding_to_a_bucket_changes_no_loss_and_no_detection(head, seed, monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    monkeypatch.setattr(compiled, "bucket_shape", lambda *_: (288, 224 + 96 * seed))
    model = narrow(head)
    padded = copy.deepcopy(model)
    padded.use_compiler()
    assert can_crop(padded.backbone, padded.neck, padded.bbox_head)
    found, expected = (detections(own, scene(seed)) for own in (padded, model))
    assert len(expected[0]["scores"]) > 10
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-2)
    # In float64, so that no rounding tips a ReLU or a running maximum.
    assert_equal(*(step(own.train().double(), scene(seed)) for own in (padded, model)), 1e-6)


@heads
def test_the_step_traces_as_one_graph_that_other_sizes_and_counts_reuse(head):
    graphs = []
    model = narrow(head)
    traced = copy.deepcopy(model)
    traced.use_compiler(fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)
    for batch in (scene(0), scene(1, [(128, 224), (96, 96), (96, 192)], (0, 9, 93))):
        assert_equal(step(traced, batch), step(model, batch))
    assert len(graphs) == 1


def test_without_buckets_a_second_graph_serves_all_sizes():
    torch._dynamo.reset()
    graphs, model = [], narrow("v1", **{"model.backbone.norm_eval": False})
    model.use_compiler(fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)
    for shape in ((320, 416), (416, 288), (352, 416), (416, 320)):
        step(model, scene(0, [shape, (96, 96)], (4, 2)))
    assert len(graphs) == 2


def test_prediction_traces_as_one_graph():
    model = narrow("v2")
    traced = copy.deepcopy(model)
    traced.use_compiler(fullgraph=True, backend="eager")
    found, expected = (detections(own, scene(0)) for own in (traced, model))
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-2)


def test_cocos_sizes_and_counts_need_six_graphs():
    # An image that fits 1333 x 800 has a short side of 800 or a long one of 1333.
    sides = [(800, long) for long in range(800, 1345, 32)] + [(s, 1344) for s in range(32, 801, 32)]
    shapes = [*sides, *(shape[::-1] for shape in sides)]
    assert len({(bucket_shape(*s), bucket_count(n)) for s in shapes for n in range(94)}) == 6


@pytest.mark.parametrize("seed", range(3))
def test_a_bucket_holds_its_batch(seed):
    torch.manual_seed(seed)
    for height, width, count in torch.randint(1, 3000, (200, 3)).tolist():
        full_height, full_width = bucket_shape(height, width)
        assert full_height >= height and full_width >= width and bucket_count(count) >= count


@pytest.mark.parametrize(
    "options",
    [
        {"model.backbone.norm_eval": False},
        {"model.neck.norm_cfg": dict(_delete_=True, type="BN")},
        {"model.backbone.avg_down": True},
        {"model.bbox_head.backend": "mmcv"},
    ],
    ids=str,
)
def test_a_model_whose_result_padding_would_change_is_not_padded(options):
    model = narrow("v1", **options)
    assert not can_crop(model.backbone, model.neck, model.bbox_head)


def test_the_second_stage_is_refused_by_the_compiler():
    roi_head = load_config("reppoints-moment_r50_fpn-gn_head-gn_dpool_1x_coco").model.roi_head
    with pytest.raises(UserError, match="--compile"):
        narrow("v1", **{"model.roi_head": dict(roi_head, fc_channels=8)}).use_compiler()


@pytest.mark.parametrize("options", [{}, dict(pad_value=3, bgr_to_rgb=False, mean=None, std=None)])
def test_the_batch_equals_that_of_mmdets_preprocessor(options):
    model = narrow("v1", **{"model.data_preprocessor": options})
    theirs = build(dict(load_config(CONFIGS["v1"]).model.data_preprocessor, **options))
    found, expected = (own(scene(0), True) for own in (model.data_preprocessor, theirs))
    assert type(theirs) is not type(model.data_preprocessor)
    assert torch.equal(found["inputs"], expected["inputs"])
    assert [s.metainfo for s in found["data_samples"]] == [
        s.metainfo for s in expected["data_samples"]
    ]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@heads
def test_a_step_on_a_gpu_never_waits(head):
    model = narrow(head).cuda()
    model.data_preprocessor._non_blocking = True
    expected = step(model, scene(0))  # the kernels check themselves, which does wait
    torch.cuda.set_sync_debug_mode("error")
    try:
        found = step(model, scene(0))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_equal(found, expected, 1e-3)


def test_a_missing_compiler_is_one_message_before_the_first_step(monkeypatch):
    def missing(*inputs):
        raise RuntimeError("Cannot find a working triton installation.\nSet TORCH_LOGS for more.")

    monkeypatch.setattr(torch, "compile", lambda function, **_: missing)
    with pytest.raises(UserError, match=r"triton installation\)\. It needs .* leave --compile out"):
        compiled.compile_model(narrow("ours"))
