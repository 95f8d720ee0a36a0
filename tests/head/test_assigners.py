import pytest
import torch
from helpers import STRIDES, pyramid, random_boxes, sample
from mmdet.models.task_modules import assigners as mmdet
from mmengine.structures import InstanceData
from oracle import MAX_IOU, POINT, targets_of

from reppoints_plugin.errors import UserError
from reppoints_plugin.head import assigners, batching
from reppoints_plugin.head.assigners import IGNORED, NEGATIVE
from reppoints_plugin.head.point_sets import Grid
from reppoints_plugin.head.stages import Stage
from reppoints_plugin.head.targets import pad_targets

GRID = Grid.of(pyramid(1), STRIDES)
LOGITS = torch.randn(1, 751, 3, generator=torch.Generator().manual_seed(0))
seeds = pytest.mark.parametrize("seed", range(4))


@pytest.fixture(autouse=True)
def several_blocks(monkeypatch):
    monkeypatch.setattr(batching, "_CPU_PAIRS", 3000)


def priors_of(seed=0):
    generator = torch.Generator().manual_seed(seed)
    reach = GRID.cell_strides[:, None] * (1 + 2 * torch.rand(751, 4, generator=generator))
    return GRID.centres.repeat(1, 2) + reach * torch.tensor([-1, -1, 1, 1])


def ours(assigner, priors, boxes, labels=None, logits=LOGITS):
    return assigner(GRID, priors[None], logits, targets_of(boxes, labels))[0]


def mmdets(assigner, priors, boxes, *extra):
    truth = InstanceData(bboxes=boxes, labels=torch.zeros(len(boxes)).long())
    return assigner.assign(InstanceData(priors=priors), *extra, truth).gt_inds - 1


@seeds
@pytest.mark.parametrize("count", [1, 3])
def test_point_assigner_equals_mmdets_even_where_cells_tie(seed, count):
    boxes = (random_boxes(40, seed, sizes=(8, 158)) / 8).round() * 8
    points = torch.cat([GRID.centres, GRID.cell_strides[:, None]], dim=1)
    expected = mmdets(mmdet.PointAssigner(4, count), points, boxes)
    assert torch.equal(ours(assigners.PointAssigner(4, count), priors_of(), boxes), expected)


@seeds
@pytest.mark.parametrize(
    "options", [{}, dict(gt_max_assign_all=False), dict(match_low_quality=False)]
)
def test_max_iou_assigner_equals_mmdets(seed, options):
    scene = priors_of(seed), random_boxes(20, seed).repeat(2, 1)  # every object has a twin
    expected = mmdets(mmdet.MaxIoUAssigner(0.5, 0.4, **options), *scene)
    assert torch.equal(ours(assigners.MaxIoUAssigner(0.5, 0.4, **options), *scene), expected)


@seeds
def test_atss_assigner_equals_mmdets(seed):
    scene = priors_of(seed), random_boxes(30, seed)
    counts = [height * width for height, width in GRID.shapes]
    expected = mmdets(mmdet.ATSSAssigner(9), *scene, counts)
    assert torch.equal(ours(assigners.ATSSAssigner(9), *scene), expected)


@seeds
@pytest.mark.parametrize("powers", [dict(alpha=1, beta=6), dict(alpha=0.5, beta=2)])
def test_task_aligned_assigner_equals_mmdets(seed, powers):
    priors, boxes, labels = priors_of(seed), random_boxes(30, seed), torch.arange(30) % 3
    found = InstanceData(priors=priors, bboxes=priors, scores=LOGITS[0].sigmoid())
    truth = InstanceData(bboxes=boxes, labels=labels)
    expected = mmdet.TaskAlignedAssigner(13).assign(found, truth, **powers).gt_inds - 1
    assigner = assigners.TaskAlignedAssigner(13, **powers)
    assert torch.equal(ours(assigner, priors, boxes, labels), expected)


def test_scores_too_faint_for_a_float_still_choose_the_cells():
    assigner, scene = assigners.TaskAlignedAssigner(), (priors_of(), random_boxes(30, 0))
    faint, fainter = (ours(assigner, *scene, logits=LOGITS - less) for less in (30, 200))
    assert torch.equal(faint, fainter)
    assert (faint >= 0).sum() > 30


@seeds
@pytest.mark.parametrize("every_object", [False, True])
@pytest.mark.parametrize(
    "assigner",
    [
        dict(POINT, pos_num=9),
        dict(MAX_IOU, neg_iou_thr=(0.1, 0.4)),
        dict(type="ATSSAssigner"),
        dict(type="TaskAlignedAssigner"),
    ],
    ids=lambda assigner: assigner["type"],
)
def test_an_image_is_assigned_in_a_batch_as_it_is_alone(seed, every_object, assigner):
    stage = Stage("init", dict(assigner=assigner, every_object=every_object))
    shapes, counts = [(160, 224), (96, 128), (64, 224), (160, 64)], [30, 6, 0, 12]
    boxes = [random_boxes(n, seed, s, (2, 60)) for n, s in zip(counts, shapes, strict=True)]
    targets = pad_targets([sample(b, shape=s) for b, s in zip(boxes, shapes, strict=True)])
    together = stage(GRID, priors_of(seed).expand(4, -1, -1), LOGITS.expand(4, -1, -1), targets)
    for image, own in enumerate(GRID.within(targets.pad_sizes)):
        grid = Grid.of(pyramid(1, shapes[image]), STRIDES)
        labels = targets_of(boxes[image], None, shapes[image])
        alone = stage(grid, priors_of(seed)[None, own], LOGITS[:, own], labels)
        assert torch.equal(together[image, own], alone[0])
        assert (together[image, ~own] == IGNORED).all()
    assert (together[2, :100] == NEGATIVE).all()


def test_cells_on_a_crowd_are_ignored_when_asked():
    crowded = sample([[8, 8, 48, 48]])
    crowded.ignored_instances = InstanceData(bboxes=torch.tensor([[100.0, 0, 224, 160]]))
    stage = Stage("refine", dict(assigner=dict(type="ATSSAssigner", ignore_iof_thr=0.5)))
    targets = pad_targets([sample([[8, 8, 48, 48]]), crowded])
    clear, assigned_gt = stage(
        GRID, priors_of().expand(2, -1, -1), LOGITS.expand(2, -1, -1), targets
    )
    assert assigned_gt[10 * 28 + 20] == IGNORED  # the cell at (160, 80)
    assert assigned_gt[15 * 28 + 2] == NEGATIVE  # the cell at (16, 120)
    assert IGNORED not in clear


def test_an_assigner_that_understates_its_positives_is_refused(monkeypatch):
    monkeypatch.setattr(assigners.PointAssigner, "max_positives", lambda *_: 2)
    stage = Stage("init", dict(assigner=dict(POINT, pos_num=3)))
    with pytest.raises(UserError, match="more positives than its max_positives"):
        ours(stage, priors_of(), random_boxes(1, 0))
