import pytest
import torch
from helpers import STRIDES, pyramid, random_boxes
from mmdet.models.task_modules import assigners as mmdet
from mmdet.structures.bbox import bbox_overlaps
from mmengine.structures import InstanceData

from reppoints_plugin.head import assigners
from reppoints_plugin.head.assigners import IGNORED, NEGATIVE, Scene
from reppoints_plugin.head.point_sets import Grid, Objects
from reppoints_plugin.head.stages import Stage, serve_every_object

GRID = Grid.of(pyramid(1), STRIDES)
seeds = pytest.mark.parametrize("seed", range(4))


@pytest.fixture(autouse=True)
def several_blocks(monkeypatch):
    monkeypatch.setattr(assigners, "_CPU_PAIRS", 3000)


def scene_of(boxes, seed=0):
    generator = torch.Generator().manual_seed(seed)
    reach = GRID.cell_strides[:, None] * (1 + 2 * torch.rand(751, 4, generator=generator))
    cell_boxes = GRID.centres.repeat(1, 2) + reach * torch.tensor([-1, -1, 1, 1])
    return Scene(GRID, cell_boxes, boxes)


def mmdets(assigner, priors, scene, *extra):
    truth = InstanceData(bboxes=scene.boxes, labels=torch.zeros(len(scene.boxes)).long())
    return assigner.assign(InstanceData(priors=priors), *extra, truth).gt_inds - 1


@seeds
@pytest.mark.parametrize("count", [1, 3])
def test_point_assigner_equals_mmdets_even_where_cells_tie(seed, count):
    scene = scene_of((random_boxes(40, seed, sizes=(8, 158)) / 8).round() * 8)
    priors = torch.cat([GRID.centres, GRID.cell_strides[:, None]], dim=1)
    expected = mmdets(mmdet.PointAssigner(4, count), priors, scene)
    assert torch.equal(assigners.PointAssigner(4, count)(scene), expected)


@seeds
@pytest.mark.parametrize(
    "options", [{}, dict(gt_max_assign_all=False), dict(match_low_quality=False)]
)
def test_max_iou_assigner_equals_mmdets(seed, options):
    scene = scene_of(random_boxes(20, seed).repeat(2, 1), seed)  # every object has a twin
    expected = mmdets(mmdet.MaxIoUAssigner(0.5, 0.4, **options), scene.cell_boxes, scene)
    assert torch.equal(assigners.MaxIoUAssigner(0.5, 0.4, **options)(scene), expected)


@seeds
def test_atss_assigner_equals_mmdets(seed):
    scene = scene_of(random_boxes(30, seed), seed)
    counts = [height * width for height, width in GRID.sizes]
    expected = mmdets(mmdet.ATSSAssigner(9), scene.cell_boxes, scene, counts)
    assert torch.equal(assigners.ATSSAssigner(9)(scene), expected)


@seeds
def test_iou_equals_mmdets(seed):
    first, second = random_boxes(30, seed), random_boxes(20, seed + 9)
    assert torch.equal(assigners.iou(first[:, None], second[None]), bbox_overlaps(first, second))


@seeds
@pytest.mark.parametrize(
    "assigner",
    [assigners.PointAssigner(4, 9), assigners.ATSSAssigner()],
    ids=lambda assigner: type(assigner).__name__,
)
def test_every_object_is_served_among_twins_and_specks(seed, assigner):
    twins = random_boxes(3, seed).repeat(15, 1)
    scene = scene_of(torch.cat([twins, random_boxes(30, seed, sizes=(0, 5))]), seed)
    assert len(assigner(scene).unique()) < 60
    owners = serve_every_object(assigner(scene), scene)
    assert set(owners.tolist()) == {NEGATIVE, *range(75)}


def test_a_speck_gets_the_finest_cell_beside_it():
    scene = scene_of(torch.tensor([[41.0, 65, 43, 67]]))
    owners = serve_every_object(torch.full((751,), NEGATIVE), scene)
    assert GRID.centres[owners == 0].tolist() == [[40, 64]]
    assert GRID.cell_strides[owners == 0].tolist() == [8]


@pytest.mark.parametrize("share", [1, 5])
def test_more_objects_than_cells_use_every_cell(share):
    scene = scene_of(random_boxes(800, 0))
    assert len(serve_every_object(assigners.PointAssigner()(scene), scene, share).unique()) == 751


def test_an_object_that_loses_all_nine_cells_to_the_one_around_it_gets_five():
    scene = scene_of(torch.tensor([[64.0, 44, 136, 116], [85, 65, 115, 95]]) + 1)
    assigner = dict(type="PointAssigner", scale=8, pos_num=9)
    objects = Objects(scene.boxes, torch.tensor([0, 1]), torch.zeros(0, 4), (160, 224))
    for every_object, counts in ((False, [9, 0]), (True, [4, 5])):
        stage = Stage("init", dict(assigner=assigner, every_object=every_object))
        (owners,) = stage(GRID, scene.cell_boxes[None], [objects])
        assert owners[owners >= 0].bincount(minlength=2).tolist() == counts


def test_cells_on_a_crowd_are_ignored_when_asked():
    scene = scene_of(torch.tensor([[8.0, 8, 48, 48]]))
    crowd = torch.tensor([[100.0, 0, 224, 160]])
    stage = Stage("refine", dict(assigner=dict(type="ATSSAssigner", ignore_iof_thr=0.5)))
    objects = Objects(scene.boxes, torch.tensor([0]), crowd, (160, 224))
    (owners,) = stage(GRID, scene.cell_boxes[None], [objects])
    assert owners[10 * 28 + 20] == IGNORED  # the cell at (160, 80)
    assert owners[15 * 28 + 2] == NEGATIVE  # the cell at (16, 120)
